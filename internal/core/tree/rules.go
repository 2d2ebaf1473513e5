package tree

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	hncDepthSuffix   = ".tree.hnc.x-k8s.io/depth"
	hncIncludedLabel = "hnc.x-k8s.io/included-namespace"
)

var (
	copseKeys = []string{"copse.dev/*", "*.copse.dev/*"}
	// reserved keys neither flow down nor come from a Subnamespace, whatever a glob says.
	reserved = CompileGlobs(append([]string{corev1.LabelMetadataName, "hnc.x-k8s.io/*", "*.hnc.x-k8s.io/*"}, copseKeys...))
)

// GlobPattern is a regular expression for whatever one of the globs matches.
func GlobPattern(globs []string) string {
	patterns := make([]string, len(globs))
	for i, glob := range globs {
		patterns[i] = strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*")
	}
	return "^(" + strings.Join(patterns, "|") + ")$"
}

// CompileGlobs returns a regular expression that matches whatever one of the globs does.
func CompileGlobs(globs []string) *regexp.Regexp { return regexp.MustCompile(GlobPattern(globs)) }

// Part is a namespace's labels or its annotations.
type Part string

// The parts, by their names in the API.
const (
	Labels      Part = "labels"
	Annotations Part = "annotations"
)

// Parts lists both.
var Parts = []Part{Labels, Annotations}

// Of returns that part of a namespace, which may be nil.
func (p Part) Of(namespace *Namespace) map[string]string {
	switch {
	case namespace == nil:
		return nil
	case p == Labels:
		return namespace.Labels
	}
	return namespace.Annotations
}

// Rules are what a HierarchyConfig says about namespaces. They never change.
type Rules struct {
	ownNamespace string
	spec         v1alpha1.HierarchyConfigSpec
	excluded     *regexp.Regexp
	inherited    map[Part]*regexp.Regexp
	tenant       map[Part]*regexp.Regexp
	guarded      *regexp.Regexp
}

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

// withoutObjectRules leaves what a config says about namespaces.
func withoutObjectRules(spec v1alpha1.HierarchyConfigSpec) v1alpha1.HierarchyConfigSpec {
	spec.Resources, spec.ExcludeObjects, spec.StripLabels, spec.StripAnnotations = nil, nil, nil, nil
	return spec
}

// With returns the rules of another config: r itself, if they are the same.
func (r *Rules) With(spec v1alpha1.HierarchyConfigSpec) *Rules {
	if equality.Semantic.DeepEqual(r.spec, withoutObjectRules(spec)) {
		return r
	}
	return NewRules(r.ownNamespace, spec)
}

// Excludes reports whether a namespace can never be in a tree.
func (r *Rules) Excludes(name string) bool {
	// Each walk up a tree asks at every level, so the usual case runs no regular expression.
	return strings.HasPrefix(name, "kube-") || name == r.ownNamespace || len(r.spec.ExcludeNamespaces) > 0 && r.excluded.MatchString(name)
}

// ParentOf reads a namespace's own label, which says whether it is in a tree and under which parent.
func (r *Rules) ParentOf(namespace *Namespace) (parent string, inTree bool) {
	parent, inTree = Labels.Of(namespace)[v1alpha1.ParentLabel]
	if !inTree || r.Excludes(namespace.Name) {
		return "", false
	}
	return parent, true
}

// Inherits reports whether a key flows down.
func (r *Rules) Inherits(part Part, key string) bool {
	return r.inherited[part].MatchString(key) && !reserved.MatchString(key) && !objects.IsOwnership(key)
}

// TenantMaySet reports whether a Subnamespace may set a key.
func (r *Rules) TenantMaySet(part Part, key string) bool {
	return r.tenant[part].MatchString(key) && !reserved.MatchString(key)
}

// GuardedKeys are globs of the keys that mean something to Copse on any namespace.
func (r *Rules) GuardedKeys() []string {
	if r.spec.HNCLabels {
		return append(slices.Clone(copseKeys), "*"+hncDepthSuffix)
	}
	return copseKeys
}

// Guards reports whether a key is one of those.
func (r *Rules) Guards(key string) bool { return r.guarded.MatchString(key) }

// InheritedKeys are globs of the keys that flow down. A Pod Security level takes its version label along.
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
	return strings.HasSuffix(key, v1alpha1.DepthLabelSuffix) || strings.HasSuffix(key, hncDepthSuffix) ||
		slices.Contains([]string{inheritedKeysAnnotation, tenantKeysAnnotation, v1alpha1.SubnamespaceOfAnnotation, MovingToLabel, DeletedAncestorsAnnotation}, key)
}
