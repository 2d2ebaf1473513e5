package tree

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	hncDepthSuffix   = ".tree.hnc.x-k8s.io/depth"
	hncIncludedLabel = "hnc.x-k8s.io/included-namespace"
)

var (
	copseKeys = []string{"copse.dev/*", "*.copse.dev/*"}
	// reserved matches the keys that the config's globs can neither make inherited nor let a Subnamespace set.
	reserved = CompileGlobs(append([]string{corev1.LabelMetadataName, "hnc.x-k8s.io/*", "*.hnc.x-k8s.io/*"}, copseKeys...))
)

// GlobPattern returns the text of a regular expression that matches whatever one of the globs does.
func GlobPattern(globs []string) string {
	patterns := make([]string, len(globs))
	for i, glob := range globs {
		patterns[i] = strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*")
	}
	return "^(" + strings.Join(patterns, "|") + ")$"
}

// CompileGlobs returns a regular expression that matches whatever one of the globs does.
func CompileGlobs(globs []string) *regexp.Regexp { return regexp.MustCompile(GlobPattern(globs)) }

// Part selects either a namespace's labels or its annotations.
type Part string

// These are the two parts, by their field names in the API.
const (
	Labels      Part = "labels"
	Annotations Part = "annotations"
)

// Parts lists both parts, labels first.
var Parts = []Part{Labels, Annotations}

// Of returns a namespace's labels or annotations, or nil if the namespace is nil.
func (p Part) Of(namespace *Namespace) map[string]string {
	switch {
	case namespace == nil:
		return nil
	case p == Labels:
		return namespace.Labels
	}
	return namespace.Annotations
}

// Rules are what a HierarchyConfig says about namespaces, with its globs compiled. A Rules value never changes.
type Rules struct {
	ownNamespace string
	spec         v1alpha1.HierarchyConfigSpec
	excluded     *regexp.Regexp
	inherited    map[Part]*regexp.Regexp
	tenant       map[Part]*regexp.Regexp
	guarded      *regexp.Regexp
}

// NewRules compiles a HierarchyConfig's rules for namespaces. ownNamespace is Copse's own, which is never in a tree.
func NewRules(ownNamespace string, spec v1alpha1.HierarchyConfigSpec) *Rules {
	spec = withoutObjectRules(spec)
	r := &Rules{
		ownNamespace: ownNamespace,
		spec:         spec,
		excluded:     CompileGlobs(spec.ExcludeNamespaces),
		tenant:       map[Part]*regexp.Regexp{Labels: CompileGlobs(spec.TenantLabels), Annotations: CompileGlobs(spec.TenantAnnotations)},
	}
	r.inherited = map[Part]*regexp.Regexp{Labels: CompileGlobs(r.InheritedKeys(Labels)), Annotations: CompileGlobs(r.InheritedKeys(Annotations))}
	r.guarded = CompileGlobs(r.GuardedKeys())
	return r
}

// withoutObjectRules clears a config's fields about copied objects, which leaves those about namespaces.
func withoutObjectRules(spec v1alpha1.HierarchyConfigSpec) v1alpha1.HierarchyConfigSpec {
	spec.Resources, spec.ExcludeObjects, spec.StripLabels, spec.StripAnnotations = nil, nil, nil, nil
	return spec
}

// With returns the rules of another config, or r itself if the config says the same about namespaces.
func (r *Rules) With(spec v1alpha1.HierarchyConfigSpec) *Rules {
	if equality.Semantic.DeepEqual(r.spec, withoutObjectRules(spec)) {
		return r
	}
	return NewRules(r.ownNamespace, spec)
}

// Excludes reports whether a namespace can never be in a tree.
func (r *Rules) Excludes(name string) bool {
	// A walk up a tree calls this at every level, so the usual case runs no regular expression.
	return strings.HasPrefix(name, "kube-") || name == r.ownNamespace || len(r.spec.ExcludeNamespaces) > 0 && r.excluded.MatchString(name)
}

// ParentOf reads a namespace's parent label, which says whether it is in a tree and under which parent. An excluded namespace is in none.
func (r *Rules) ParentOf(namespace *Namespace) (parent string, inTree bool) {
	parent, inTree = Labels.Of(namespace)[v1alpha1.ParentLabel]
	if !inTree || r.Excludes(namespace.Name) {
		return "", false
	}
	return parent, true
}

// Inherits reports whether a namespace passes a label or an annotation down to its descendants.
func (r *Rules) Inherits(part Part, key string) bool {
	return r.inherited[part].MatchString(key) && !reserved.MatchString(key) && !objects.IsOwnership(key)
}

// TenantMaySet reports whether a Subnamespace may set a key. It may always set an allow-list, which can only narrow those above.
func (r *Rules) TenantMaySet(part Part, key string) bool {
	return part == Annotations && allow.IsOwnKey(key) || r.tenant[part].MatchString(key) && !reserved.MatchString(key)
}

// GuardedKeys returns globs for the keys that mean something to Copse on any namespace.
func (r *Rules) GuardedKeys() []string {
	if r.spec.HNCLabels {
		return append(slices.Clone(copseKeys), "*"+hncDepthSuffix)
	}
	return copseKeys
}

// Guards reports whether a key matches one of the GuardedKeys.
func (r *Rules) Guards(key string) bool { return r.guarded.MatchString(key) }

// InheritedKeys returns globs for the keys that descendants inherit. A Pod Security level is inherited with its version label.
func (r *Rules) InheritedKeys(part Part) []string {
	if part == Annotations {
		return r.spec.InheritAnnotations
	}
	globs := slices.Clone(r.spec.InheritLabels)
	listed := CompileGlobs(globs)
	for _, level := range podSecurityLabels {
		if listed.MatchString(level) && !listed.MatchString(level+versionSuffix) {
			globs = append(globs, level+versionSuffix)
		}
	}
	return globs
}

// IsDerived reports whether a guarded key is one that Copse computes, not one that people set.
func IsDerived(key string) bool {
	return strings.HasSuffix(key, v1alpha1.DepthLabelSuffix) || strings.HasSuffix(key, hncDepthSuffix) || isQuotaLabel(key) || allow.IsDerivedKey(key) ||
		slices.Contains([]string{
			inheritedKeysAnnotation, tenantKeysAnnotation, v1alpha1.SubnamespaceOfAnnotation, v1alpha1.RetainedAnnotation, MovingToLabel, DeletedAncestorsAnnotation,
		}, key)
}
