package objects

// SubtreeField narrows a list of MyNamespaces to one namespace and all below it, as in the field selector subtree=team-a.
const SubtreeField = "subtree"
