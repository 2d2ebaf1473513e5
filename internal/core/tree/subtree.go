package tree

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"slices"
	"strings"
	"sync"
)

// Subtree is a namespace and all its descendants. It is shared: do not change it.
// The forest returns the same pointer until the members change.
type Subtree struct {
	// Members are the namespaces' names, sorted.
	Members []string

	hashing sync.Once
	digest  string
}

// Unbound stands for the subtree of a quota whose target is not below it. It has no members.
var Unbound = &Subtree{digest: "unbound"}

// Digest returns a hash of Members, so it is equal on every replica that sees the same members. It is computed on first use.
// The ledger stores it, and replicas of two releases compare it during an upgrade, so its definition must not change.
func (s *Subtree) Digest() string {
	s.hashing.Do(func() {
		if s.digest == "" {
			sum := sha256.Sum256([]byte(strings.Join(s.Members, " ")))
			s.digest = hex.EncodeToString(sum[:16])
		}
	})
	return s.digest
}

// Updated returns a new subtree, in which isMember decides anew for each of some names. It sorts only those names, and copies the rest in runs.
func (s *Subtree) Updated(names []string, isMember func(name string) bool) *Subtree {
	rest, members := s.Members, make([]string, 0, len(s.Members)+len(names))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		at, wasMember := slices.BinarySearch(rest, name)
		members, rest = append(members, rest[:at]...), rest[at:]
		if wasMember {
			rest = rest[1:]
		}
		if isMember(name) {
			members = append(members, name)
		}
	}
	return &Subtree{Members: slices.Clip(append(members, rest...))}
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
