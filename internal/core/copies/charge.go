package copies

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// LargeCopy is the size in bytes above which a copy is large.
const LargeCopy = 32 << 10

// Charge says whose allowance of bytes pays for a copy.
type Charge struct {
	Payer tree.Tenant
	// IsLarge says that the copy must also fit in the allowance for large copies. That one is the smaller, so that
	// large copies always leave room for small ones and for new namespaces.
	IsLarge bool
}

// ChargeOf returns the charge for a step that writes a copy. Whoever caused the write pays: the tenant of a namespace
// that is newer than the source for its first copy, and otherwise the tenant of the source. So by making namespaces
// a tenant cannot use up the allowance of a shared root, and by editing its own sources it cannot keep the root's out.
func ChargeOf(position tree.Position, s Step) Charge {
	path := position.Path()
	if s.creates() && position.Namespace.CreationTimestamp.Unix() >= s.Source.created {
		return Charge{Payer: tree.TenantOf(path)}
	}
	home := path[:slices.Index(path, s.From)+1]
	return Charge{Payer: tree.TenantOf(home), IsLarge: s.Source.Size > LargeCopy}
}

// ChargeOfKeys returns the charge for writing the keys of next on a namespace, and the bytes that kube-apiserver then stores again.
// Allow-lists can make every namespace of a subtree large, so a change of a list pays, and so does a move under lists.
// If the root's list has changed, or the namespace has moved between tenants, the root pays. Otherwise the namespace's tenant has caused it.
//
// The size is zero for a write that must not wait: one that brings a namespace into a tree, closes
// it for lack of room, or changes another inherited key, such as a Pod Security level.
func ChargeOfKeys(position tree.Position, next *tree.Namespace) (charge Charge, size int64) {
	held, path := position.Namespace, position.Path()
	if !position.InTree || next.Labels[allow.Label] != allow.InForce {
		return Charge{}, 0
	}
	changes := tree.KeyChanges(held, next)
	rootDepth, err := strconv.Atoi(held.Labels[path[0]+v1alpha1.DepthLabelSuffix])
	if err != nil || slices.ContainsFunc(changes, func(c v1alpha1.KeyChange) bool { return !allow.IsInheritedKey(c.Key) }) {
		return Charge{}, 0
	}
	payer := tree.TenantOf(path)
	hasKeptTenant := held.Labels[payer.Child+v1alpha1.DepthLabelSuffix] == strconv.Itoa(rootDepth-1)
	isRootsList := func(c v1alpha1.KeyChange) bool { return strings.HasPrefix(c.Key, payer.Root+allow.InheritedInfix) }
	if !hasKeptTenant || slices.ContainsFunc(changes, isRootsList) {
		payer = tree.TenantOf(path[:1])
	}
	for _, part := range tree.Parts {
		for key, value := range part.Of(next) {
			size += int64(len(key) + len(value))
		}
	}
	return Charge{Payer: payer, IsLarge: size > LargeCopy}, size
}

// why says that the allowance is used up, to follow a colon in a message.
func (c Charge) why() string {
	what := "copies"
	if c.IsLarge {
		what = "large copies"
	}
	return cmp.Or(c.Payer.Child, c.Payer.Root) + " or its whole tree has used up its allowance of bytes for " + what + "; " +
		"Copse writes the waiting copies as the allowance refills; smaller sources and fewer edits avoid the wait"
}
