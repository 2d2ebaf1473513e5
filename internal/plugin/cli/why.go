package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// explanation is what kubectl copse why has found out, and its output with -o.
type explanation struct {
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`

	Origin origin `json:"origin"`
	// InheritedFrom is the namespace of a copy's source.
	InheritedFrom string `json:"inheritedFrom,omitempty"`
	// Reasons are for people, and their wording may change.
	Reasons []string `json:"reasons"`
	// ShortOfPods names the quotas that refuse a workload's next pod, or else quotes its controller's error or points to its Events. It is for people too.
	ShortOfPods string      `json:"shortOfPods,omitempty"`
	Charges     []charge    `json:"charges"`
	SelectedBy  []selection `json:"selectedBy"`
	// Allowed has the allow-lists that judge this type in the namespace.
	Allowed []v1alpha1.AllowList `json:"allowed,omitempty"`
	// NotChecked lists what the caller may not read, and where the answer may therefore have gaps.
	NotChecked []string `json:"notChecked"`
}

type origin string

const (
	originInherited origin = "Inherited"
	originOwn       origin = "Own"
	originAbsent    origin = "Absent"
	// originUnknown means that the object is not a copy, and that the caller may not get it.
	originUnknown origin = "Unknown"
)

// inquiry gathers an explanation, with the caller's own rights.
type inquiry struct {
	*cluster
	explanation

	resource schema.GroupVersionResource
	// object is the object in question, or nil if it does not exist or the caller may not get it.
	object *unstructured.Unstructured
	// view is the namespace's EffectiveHierarchyConfig, or nil if the namespace is in no tree.
	view *v1alpha1.EffectiveHierarchyConfig
}

func newWhy(s *session) *cobra.Command {
	var output outputFormat
	command := &cobra.Command{
		Use:   "why TYPE/NAME -n NAMESPACE",
		Short: "Explain where an object comes from, or why it is missing",
		Long: `Explain where an object comes from, or why it is missing.

For an object that exists, the command shows whether it is a copy, what it uses of each quota,
and which binding policies and ReadinessChecks select it. For a workload that is short of pods,
it names each TreeQuota that refuses the next pod, or else quotes the workload's ReplicaFailure
condition, or else gives the command that shows its Events.

For a missing object, the command looks in each ancestor, and says why Copse made no copy.

In both cases it shows the allow-lists for the object's type. Whatever you may not read is
listed under "Not checked".`,
		Example: `  kubectl copse why networkpolicy/only-from-acme -n shop
  kubectl copse why secret/pull -n shop
  kubectl copse why deploy/web -n shop -o yaml`,
		Args:              arguments(1, 2),
		ValidArgsFunction: s.completeArguments(typesThenNames),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			typeName, name, _ := strings.Cut(strings.Join(args, "/"), "/")
			if name == "" {
				return withCure(fmt.Errorf("%q names no object", args[0]), "Write TYPE/NAME, such as secret/pull.")
			}
			resource, err := c.namespacedType(typeName)
			if err != nil {
				return err
			}
			q := &inquiry{cluster: c, resource: resource, explanation: explanation{
				Group: resource.Group, Resource: resource.Resource, Namespace: c.namespace, Name: name,
				Reasons: []string{}, Charges: []charge{}, SelectedBy: []selection{}, NotChecked: []string{},
			}}
			for _, step := range []func(context.Context) error{q.locate, q.traceOrigin, q.findCharges, q.explainShortage, q.findSelections, q.findAllowLists} {
				if err := step(ctx); err != nil {
					return err
				}
			}
			if output != forPeople {
				return output.print(s.out, q.explanation)
			}
			q.show(s.out)
			return nil
		}),
	}
	output.addFlag(command)
	return command
}

func (q *inquiry) locate(ctx context.Context) error {
	view, err := q.copse.EffectiveHierarchyConfigs(q.Namespace).Get(ctx, q.Namespace, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		// Outside a tree there can still be checks and policies.
		if err := q.reachCopse(ctx); err != nil {
			return err
		}
		if _, err := q.kube.CoreV1().Namespaces().Get(ctx, q.Namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return notInTree(q.Namespace)
		}
	case err != nil:
		return fmt.Errorf("reading the EffectiveHierarchyConfig of namespace %s: %w", q.Namespace, err)
	default:
		q.view = view
	}

	object, err := q.dynamic.Resource(q.resource).Namespace(q.Namespace).Get(ctx, q.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		q.Origin, q.object = originOwn, object
	case apierrors.IsNotFound(err):
		q.Origin = originAbsent
	case apierrors.IsForbidden(err):
		q.Origin = originUnknown
		q.skip("the object itself, its quota usage and the checks that select it")
	default:
		return err
	}
	return nil
}

// path returns the namespace's ancestors, root first, followed by the namespace itself.
func (q *inquiry) path() []string {
	if q.view == nil {
		return []string{q.Namespace}
	}
	return append(append([]string{}, q.view.Status.Ancestors...), q.Namespace)
}

func (q *inquiry) say(format string, args ...any) {
	q.Reasons = append(q.Reasons, fmt.Sprintf(format, args...))
}

func (q *inquiry) skip(format string, args ...any) {
	q.NotChecked = append(q.NotChecked, fmt.Sprintf(format, args...))
}

func (e *explanation) show(out *terminal) {
	if e.ShortOfPods != "" {
		out.line("%s %s", red("Short of pods:"), e.ShortOfPods)
		out.line("")
	}
	verdict := map[origin]styled{
		originInherited: green("is inherited from " + e.InheritedFrom),
		originOwn:       green("is not inherited"),
		originAbsent:    red("does not exist"),
		originUnknown:   yellow("is not inherited, and you may not read it"),
	}[e.Origin]
	out.line("%s in %s %s.", bold(objectName(e.Group, e.Resource, e.Name)), e.Namespace, verdict)
	for _, reason := range e.Reasons {
		out.line("  %s", reason)
	}
	section := func(title string, rows [][]styled) {
		out.line("")
		if len(rows) == 0 {
			out.line("%s none found", bold(title+":"))
		} else {
			out.line("%s", bold(title+":"))
		}
		out.table("  ", rows)
	}
	var charges, selections, gaps [][]styled
	for _, c := range e.Charges {
		charges = append(charges, []styled{plain(c.Namespace + "/" + c.Name), plain(c.describe())})
	}
	for _, s := range e.SelectedBy {
		selections = append(selections, []styled{plain(s.Kind), plain(strings.TrimPrefix(s.Namespace+"/"+s.Name, "/")), plain(s.Effect)})
	}
	for _, gap := range e.NotChecked {
		gaps = append(gaps, []styled{faint(gap)})
	}
	if e.Origin != originAbsent {
		// It is a workload's pods that count, so "none found" would contradict the line on the shortage.
		if len(charges) > 0 || e.ShortOfPods == "" {
			section("Counts towards quotas", charges)
		}
		section("Selected by", selections)
	}
	e.showAllowLists(out)
	if len(gaps) > 0 {
		section("Not checked, because you lack permission", gaps)
	}
}
