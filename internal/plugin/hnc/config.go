package hnc

import (
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

// These are the flags of HNC's manager that matter to the import.
const (
	excludedNamespaceFlag = "excluded-namespace"
	includedRegexFlag     = "included-namespace-regex"
	noPropagationFlag     = "nopropagation-label"
)

var (
	managedFlags      = map[tree.Part]string{tree.Labels: "managed-namespace-label", tree.Annotations: "managed-namespace-annotation"}
	unpropagatedFlags = map[tree.Part]string{tree.Labels: "unpropagated-label", tree.Annotations: "unpropagated-annotation"}
)

// settings holds the values of HNC's flags, by name. It is nil if HNC's Deployment is not in the input.
type settings map[string][]string

func (t *translation) readSettings() {
	if len(t.managers) == 0 {
		t.note("HNC's flags", "HNC's Deployment was not found, so its excluded namespaces and objects are not imported; of its managed labels and annotations, only those in use are imported")
		return
	}
	t.settings = settings{}
	names := []string{excludedNamespaceFlag, includedRegexFlag, noPropagationFlag}
	for _, part := range tree.Parts {
		names = append(names, managedFlags[part], unpropagatedFlags[part])
	}
	for _, manager := range sorted(t.managers) {
		for _, container := range manager.Spec.Template.Spec.Containers {
			flags := pflag.NewFlagSet("hnc", pflag.ContinueOnError)
			flags.SetOutput(io.Discard)
			flags.ParseErrorsAllowlist.UnknownFlags = true
			for _, name := range names {
				flags.Func(name, "", func(value string) error {
					t.settings[name] = appendNew(t.settings[name], value)
					return nil
				})
			}
			args := slices.Concat(container.Command, container.Args)
			for i, arg := range args {
				if strings.HasPrefix(arg, "-") { // HNC takes one dash or two
					args[i] = "--" + strings.TrimLeft(arg, "-")
				}
			}
			if err := flags.Parse(args); err != nil {
				t.note(describe("Deployment", manager), "some flags were not read: %v", err)
			}
		}
	}
}

// manages reports whether HNC's flags allow a managed label or annotation with this key. If the flags are unknown, every key is allowed.
func (s settings) manages(part tree.Part, key string) bool {
	return s == nil || slices.ContainsFunc(s[managedFlags[part]], func(pattern string) bool {
		matches, _ := regexp.MatchString("^(?:"+pattern+")$", key) // HNC does not start with a bad pattern
		return matches
	})
}

// globLike matches the regular expressions that a glob can express. A bare dot is read as a dot, which is what people mean by example.com/.* .
var globLike = regexp.MustCompile(`^\^?((?:[-\w/]|\\[./-]|\.\*?)+)\$?$`)

// globOf converts a regular expression to a glob, and reports false if a glob cannot express it.
func globOf(pattern string) (glob string, ok bool) {
	match := globLike.FindStringSubmatch(pattern)
	if match == nil {
		return "", false
	}
	return strings.NewReplacer(`\.`, ".", `.*`, "*", `\`, "").Replace(match[1]), true
}

func (t *translation) translateConfig() {
	t.plan.Config = &v1alpha1.HierarchyConfig{
		TypeMeta: typeMeta("HierarchyConfig"), ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.HierarchyConfigName},
		Spec: v1alpha1.HierarchyConfigSpec{HNCLabels: true},
	}
	spec := &t.plan.Config.Spec
	if len(t.configs) == 0 {
		t.note("HNCConfiguration config", "not found, so only Roles and RoleBindings are copied")
	}
	for _, config := range t.configs {
		for _, entry := range config.Spec.Resources {
			next := v1alpha1.PropagatedResource{Group: entry.Group, Resource: entry.Resource, Mode: entry.Mode}
			v1alpha1.SetDefaults_PropagatedResource(&next)
			resource := schema.GroupResource{Group: entry.Group, Resource: entry.Resource}
			switch whyNot := validation.WhyNeverCopied(resource); {
			case whyNot != "":
				t.note("HNCConfiguration config", "%s is left out, because Copse cannot copy that type (%s); HNC's copies stay, and nothing updates them", resource, whyNot)
			case entry.Group == rbacv1.GroupName && (entry.Resource == "roles" || entry.Resource == "rolebindings"):
			case listsType(spec, next):
				t.note("HNCConfiguration config", "%s is listed twice; the first entry is kept", entry.Resource)
			default:
				spec.Resources = append(spec.Resources, next)
			}
		}
	}
	t.translateSettings(spec)
}

func (t *translation) translateSettings(spec *v1alpha1.HierarchyConfigSpec) {
	for _, name := range t.settings[excludedNamespaceFlag] {
		if !strings.HasPrefix(name, "kube-") {
			spec.ExcludeNamespaces = append(spec.ExcludeNamespaces, name)
		}
	}
	for _, label := range t.settings[noPropagationFlag] {
		key, value, _ := strings.Cut(label, "=")
		spec.ExcludeObjects = append(spec.ExcludeObjects, metav1.LabelSelector{MatchLabels: map[string]string{key: value}})
	}
	for _, pattern := range t.settings[includedRegexFlag] {
		if pattern != ".*" {
			t.note("HNC's flags", "--%s=%s has no equivalent; Copse manages only namespaces that someone adds to a tree, and excludeNamespaces in the HierarchyConfig keeps a namespace out", includedRegexFlag, pattern)
		}
	}
	spec.StripLabels, spec.StripAnnotations = t.unpropagatedKeys(tree.Labels), t.unpropagatedKeys(tree.Annotations)
	for part, flag := range managedFlags {
		for _, pattern := range t.settings[flag] {
			if glob, ok := globOf(pattern); ok {
				t.manage(part, glob)
			} else {
				t.note("HNC's flags", "--%s=%s cannot be written as a glob, so only the matching labels or annotations that are in use are imported", flag, pattern)
			}
		}
	}
}

// unpropagatedKeys lists the labels or annotations that HNC leaves off its copies.
func (t *translation) unpropagatedKeys(part tree.Part) (keys []string) {
	for _, key := range t.settings[unpropagatedFlags[part]] {
		if len(content.IsLabelKey(strings.ToLower(key))) > 0 {
			t.note("HNC's flags", "--%s=%s is left out, because it is not a valid name for a label or annotation", unpropagatedFlags[part], key)
		} else {
			keys = appendNew(keys, key)
		}
	}
	return keys
}

// manage makes the keys that match a glob inherited, and lets Subnamespaces set them, like HNC's managed keys.
func (t *translation) manage(part tree.Part, glob string) {
	spec := &t.plan.Config.Spec
	inherited, tenant := &spec.InheritLabels, &spec.TenantLabels
	if part == tree.Annotations {
		inherited, tenant = &spec.InheritAnnotations, &spec.TenantAnnotations
	}
	if !regexp.MustCompile(tree.GlobPattern(*inherited)).MatchString(glob) {
		*inherited, *tenant = append(*inherited, glob), append(*tenant, glob)
	}
}

func listsType(spec *v1alpha1.HierarchyConfigSpec, entry v1alpha1.PropagatedResource) bool {
	return slices.ContainsFunc(spec.Resources, func(other v1alpha1.PropagatedResource) bool {
		return other.Group == entry.Group && other.Resource == entry.Resource
	})
}

func appendNew[T any](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.ContainsFunc(list, func(held T) bool { return equality.Semantic.DeepEqual(held, item) }) {
			list = append(list, item)
		}
	}
	return list
}

// MergeConfig adds the plan's HierarchyConfig to the cluster's. It removes nothing, and a type that is already listed keeps its mode and its overrides.
func (p *Plan) MergeConfig(held v1alpha1.HierarchyConfigSpec) (merged v1alpha1.HierarchyConfigSpec, notes []Note) {
	merged, ours := *held.DeepCopy(), p.Config.Spec
	for _, entry := range ours.Resources {
		if !listsType(&merged, entry) {
			merged.Resources = append(merged.Resources, entry)
		}
		for _, kept := range merged.Resources {
			if kept.Group == entry.Group && kept.Resource == entry.Resource && kept.Mode != entry.Mode {
				notes = append(notes, Note{About: "HierarchyConfig config", Text: entry.Resource + " keeps the mode " + string(kept.Mode) + "; HNC's was " + string(entry.Mode)})
			}
		}
	}
	notes = append(notes, p.overrideNotes(held)...)
	merged.ExcludeObjects = appendNew(merged.ExcludeObjects, ours.ExcludeObjects...)
	merged.ExcludeNamespaces = appendNew(merged.ExcludeNamespaces, ours.ExcludeNamespaces...)
	merged.StripLabels = appendNew(merged.StripLabels, ours.StripLabels...)
	merged.StripAnnotations = appendNew(merged.StripAnnotations, ours.StripAnnotations...)
	merged.InheritLabels = appendNew(merged.InheritLabels, ours.InheritLabels...)
	merged.InheritAnnotations = appendNew(merged.InheritAnnotations, ours.InheritAnnotations...)
	merged.TenantLabels = appendNew(merged.TenantLabels, ours.TenantLabels...)
	merged.TenantAnnotations = appendNew(merged.TenantAnnotations, ours.TenantAnnotations...)
	merged.HNCLabels = true
	return merged, notes
}
