package tree

import (
	"iter"
	"slices"
)

// Subtree is a namespace and all its descendants. It is shared: do not change it.
// The forest returns the same pointer until the members change.
type Subtree struct {
	// Members are the namespaces' names, sorted.
	Members []string
	// Digest is a hash of Members, so it is equal on every replica that sees the same members.
	Digest string
}

// Has reports whether a namespace is a member.
func (s *Subtree) Has(namespace string) bool {
	_, found := slices.BinarySearch(s.Members, namespace)
	return found
}

// Without yields the members that another subtree lacks.
func (s *Subtree) Without(other *Subtree) iter.Seq[string] {
	return func(yield func(string) bool) {
		rest := other.Members
		for _, member := range s.Members {
			for len(rest) > 0 && rest[0] < member {
				rest = rest[1:]
			}
			if (len(rest) == 0 || rest[0] != member) && !yield(member) {
				return
			}
		}
	}
}
