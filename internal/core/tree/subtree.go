package tree

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"slices"
	"strings"
	"sync"
	"weak"
)

// Subtree is a namespace and all its descendants. It is shared: do not change it.
// The forest returns the same pointer until the members change.
type Subtree struct {
	// Members are the namespaces' names, sorted.
	Members []string

	// former is the subtree that this one was updated from, if any. joined and left are the names by which the two differ, sorted.
	former       weak.Pointer[Subtree]
	joined, left []string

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
	next := &Subtree{former: weak.Make(s)}
	rest, members := s.Members, make([]string, 0, len(s.Members)+len(names))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		at, wasMember := slices.BinarySearch(rest, name)
		if wasMember == isMember(name) {
			continue
		}
		members, rest = append(members, rest[:at]...), rest[at:]
		if wasMember {
			rest, next.left = rest[1:], append(next.left, name)
		} else {
			members, next.joined = append(members, name), append(next.joined, name)
		}
	}
	next.Members = slices.Clip(append(members, rest...))
	return next
}

// Has reports whether a namespace is a member.
func (s *Subtree) Has(namespace string) bool {
	_, found := slices.BinarySearch(s.Members, namespace)
	return found
}

// Without yields the members that another subtree lacks. If one was updated from the other, it reads only the difference.
func (s *Subtree) Without(other *Subtree) iter.Seq[string] {
	switch {
	case s.former.Value() == other:
		return slices.Values(s.joined)
	case other.former.Value() == s:
		return slices.Values(other.left)
	}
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
