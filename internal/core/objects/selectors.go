package objects

// These fields select from a list of MyNamespaces, as in subtree=team-a,orphans=true.
const (
	// SubtreeField narrows the list to one namespace and all below it.
	SubtreeField = "subtree"
	// OrphansField, if "true", adds the namespaces that were cut off from that subtree when an ancestor was deleted.
	OrphansField = "orphans"
)

// Subtree is what those fields ask for. With no Top, it is the whole forest.
type Subtree struct {
	Top         string
	WithOrphans bool
}
