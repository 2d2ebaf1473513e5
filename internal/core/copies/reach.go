package copies

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const exceptionDomain = "propagate.copse.dev"

// reach says which descendants get a copy, as parsed from a source's exception annotations. A namespace must pass all of them.
type reach struct {
	// written holds the annotations as text. HNC's are stored under Copse's keys.
	written map[string]string
	// err is set if an annotation cannot be parsed. The source is then copied nowhere.
	err error

	none, all bool
	Selector  labels.Selector
	within    string
	outside   []string

	// These two annotations do not narrow the reach, and do not opt in.
	substitutes, asPullSecret bool
}

func parseReach(annotations map[string]string) reach {
	var r reach
	// Copse's domain is read last, so its annotation wins over HNC's of the same name.
	for _, domain := range []string{"propagate." + hncDomain, exceptionDomain} {
		for key, value := range annotations {
			if name, found := strings.CutPrefix(key, domain+"/"); found && strings.TrimSpace(value) != "" {
				r.written = labels.Merge(r.written, labels.Set{exceptionDomain + "/" + name: strings.TrimSpace(value)})
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.written)) {
		if err := r.read(key, r.written[key]); err != nil {
			return reach{written: r.written, err: fmt.Errorf("%s is %q: %w", key, r.written[key], err)}
		}
	}
	return r
}

// forType refuses substitution in a Role or a RoleBinding. RBAC judged its author by the text as written, and a tenant chooses the names that would go in.
func (r reach) forType(resource schema.GroupResource) reach {
	if r.substitutes && IsAccess(resource) {
		return reach{written: r.written, err: fmt.Errorf("%s is not allowed on Roles and RoleBindings; remove it", v1alpha1.SubstituteAnnotation)}
	}
	return r
}

func (r *reach) read(key, value string) (err error) {
	switch key {
	case v1alpha1.NoneAnnotation:
		r.none, err = parseFlag(value)
	case v1alpha1.AllAnnotation:
		r.all, err = parseFlag(value)
	case v1alpha1.SelectAnnotation:
		r.Selector, err = labels.Parse(value)
	case v1alpha1.TreeSelectAnnotation:
		err = r.readSubtrees(value)
	case v1alpha1.SubstituteAnnotation:
		r.substitutes, err = parseFlag(value)
	case v1alpha1.DefaultPullSecretAnnotation:
		r.asPullSecret, err = parseFlag(value)
	default:
		err = errors.New("Copse knows no annotation of that name; use select, treeSelect, none, all, substitute or default-pull-secret")
	}
	return err
}

func parseFlag(value string) (bool, error) {
	flag, err := strconv.ParseBool(value)
	if err != nil {
		return false, errors.New(`write "true" or "false"`)
	}
	return flag, nil
}

func (r *reach) readSubtrees(value string) error {
	for term := range strings.SplitSeq(value, ",") {
		name, isNegated := strings.CutPrefix(strings.TrimSpace(term), "!")
		name = strings.TrimSpace(name)
		switch {
		case len(content.IsDNS1123Label(name)) > 0:
			return fmt.Errorf("%q is not a namespace's name; write a list such as team-a, !shop", name)
		case isNegated:
			r.outside = append(r.outside, name)
		case r.within != "":
			return errors.New("it may name only one subtree without a !; use select for several")
		default:
			r.within = name
		}
	}
	return nil
}

// optsIn reports whether the source asks to be copied under AllowPropagate.
func (r reach) optsIn() bool {
	return r.all || r.Selector != nil || r.within != "" || len(r.outside) > 0
}

// covers reports whether the last namespace of path, whose labels are namespaceLabels, passes the select and treeSelect annotations.
func (r reach) covers(path []string, namespaceLabels map[string]string) bool {
	return (r.Selector == nil || r.Selector.Matches(labels.Set(namespaceLabels))) &&
		(r.within == "" || slices.Contains(path, r.within)) &&
		!slices.ContainsFunc(r.outside, func(name string) bool { return slices.Contains(path, name) })
}

// Mentions reports whether the exceptions mention a namespace by name: in treeSelect, or through its depth label or name label in select.
func (r reach) Mentions(namespace string) bool {
	if r.within == namespace || slices.Contains(r.outside, namespace) {
		return true
	}
	if r.Selector == nil {
		return false
	}
	requirements, _ := r.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(term labels.Requirement) bool {
		return term.Key() == namespace+v1alpha1.DepthLabelSuffix || term.Key() == corev1.LabelMetadataName && term.Values().Has(namespace)
	})
}
