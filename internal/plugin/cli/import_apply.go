package cli

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/plugin/hnc"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type action string

const (
	actionCreated    action = "created"
	actionConfigured action = "configured"
	actionUnchanged  action = "unchanged"
	// actionAnnotated means that HNC did not copy the object, and that an annotation now tells Copse not to copy it either.
	actionAnnotated action = "annotated"
	// actionKept means that the object is already set up differently under Copse. An import never undoes that.
	actionKept action = "kept"
)

// change is one line of what --apply did, and part of the output of -o.
type change struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Action    action `json:"action"`
}

// importer writes an hnc.Plan to the cluster. It only ever adds, so it can be run again after a failure.
type importer struct {
	*importOptions
	*cluster
	s *session

	changes []change
	// dryRunNamespaces are the namespaces that only a dry run has put in a tree. The server cannot check what depends on them.
	dryRunNamespaces map[string]bool
}

func (o *importOptions) apply(ctx context.Context, s *session, plan *hnc.Plan) error {
	im := &importer{importOptions: o, cluster: s.connected, s: s, dryRunNamespaces: map[string]bool{}}
	if err := im.checkSafe(ctx, plan); err != nil {
		return err
	}
	if err := im.write(ctx, plan); err != nil {
		return withCure(err, "Fix that and run the import again. It continues where it stopped.")
	}
	if !o.dry {
		if err := im.awaitTakeover(ctx, plan); err != nil {
			return err
		}
		if err := im.awaitQuotas(ctx, plan); err != nil {
			return withCure(err, "Keep HNC's ResourceQuotas for now. Fix the cause, and run the import again.")
		}
	}
	if o.output != forPeople {
		return o.output.print(s.out, map[string][]change{"changes": im.changes})
	}
	return nil
}

func (im *importer) write(ctx context.Context, plan *hnc.Plan) error {
	if err := im.keepUncopied(ctx, plan); err != nil {
		return err
	}
	if err := im.record("HierarchyConfig", plan.Config, func() (action, error) { return im.writeConfig(ctx, plan) }); err != nil {
		return err
	}
	// A namespace that joined under the old config would lose HNC's labels, or take copies that are excluded.
	if err := im.awaitConfig(ctx); err != nil {
		return err
	}
	for _, member := range plan.Members {
		kind, object := "Namespace", metav1.Object(member.Namespace)
		if member.Subnamespace != nil {
			kind, object = "Subnamespace", member.Subnamespace
		}
		if err := im.record(kind, object, func() (action, error) { return im.writeMember(ctx, member) }); err != nil {
			return err
		}
	}
	for _, quota := range plan.Quotas {
		if err := im.record("TreeQuota", quota, func() (action, error) {
			return createOnce(ctx, im, im.copse.TreeQuotas(quota.Namespace), quota, func(q *v1alpha1.TreeQuota) any { return q.Spec })
		}); err != nil {
			return err
		}
	}
	return nil
}

// record runs one write, retries it on a conflict, and reports what it did.
func (im *importer) record(kind string, object metav1.Object, write func() (action, error)) error {
	name := kind + " " + cache.MetaObjectToName(object).String()
	var done action
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		done, err = write()
		return err
	}); err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	im.changes = append(im.changes, change{kind, object.GetNamespace(), object.GetName(), done})
	if im.output == forPeople {
		im.s.out.line("%s %s%s", name, done, im.dry.note())
	}
	if done == actionKept {
		im.s.warn("%s", hnc.Kept(name))
	}
	return nil
}

func (im *importer) writeConfig(ctx context.Context, plan *hnc.Plan) (action, error) {
	client := im.copse.HierarchyConfigs()
	held, err := client.Get(ctx, plan.Config.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(ctx, plan.Config, metav1.CreateOptions{DryRun: im.dry.option()})
		return actionCreated, err
	} else if err != nil {
		return "", err
	}
	merged, notes := plan.MergeConfig(held.Spec)
	for _, note := range notes {
		im.s.warn("%s", note)
	}
	if equality.Semantic.DeepEqual(merged, held.Spec) {
		return actionUnchanged, nil
	}
	held.Spec = merged
	if held.Annotations[v1alpha1.DefaultConfigAnnotation] != "" {
		delete(held.Annotations, v1alpha1.DefaultConfigAnnotation)
		delete(held.Annotations, corev1.LastAppliedConfigAnnotation)
	}
	_, err = client.Update(ctx, held, metav1.UpdateOptions{DryRun: im.dry.option()})
	return actionConfigured, err
}

func (im *importer) writeMember(ctx context.Context, member hnc.Member) (action, error) {
	api := im.kube.CoreV1().Namespaces()
	held, err := api.Get(ctx, member.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return "", err
	}
	exists := err == nil
	parent, inTree := held.Labels[v1alpha1.ParentLabel]
	if inTree && parent != member.Parent {
		return actionKept, nil
	}
	im.dryRunNamespaces[member.Name] = bool(im.dry) && !inTree
	if sub := member.Subnamespace; sub != nil {
		if exists && !inTree {
			if err := member.CheckMayJoin(held); err != nil {
				return "", err
			}
		}
		return createOnce(ctx, im, im.copse.Subnamespaces(member.Parent), sub, func(s *v1alpha1.Subnamespace) any { return s.Spec })
	}

	done, next := actionConfigured, withAdded(held, member.Added, !inTree)
	switch {
	case !exists:
		done = actionCreated
		if !im.dryRunNamespaces[member.Parent] {
			_, err = api.Create(ctx, member.Namespace, metav1.CreateOptions{DryRun: im.dry.option()})
			return done, err
		}
	case tree.SameKeys(&held.ObjectMeta, next):
		done = actionUnchanged
	case !im.dryRunNamespaces[member.Parent]:
		_, err = client.WriteNamespaceKeys(ctx, api, &held.ObjectMeta, next, im.dry.option())
		return done, err
	}
	return done, nil
}

// withAdded merges the import's labels and annotations with a namespace's. Unless overwrites is set, the namespace's values win.
func withAdded(held *corev1.Namespace, added metav1.ObjectMeta, overwrites bool) *metav1.ObjectMeta {
	lower, upper := added, held.ObjectMeta
	if overwrites {
		lower, upper = upper, lower
	}
	return &metav1.ObjectMeta{Labels: labels.Merge(lower.Labels, upper.Labels), Annotations: labels.Merge(lower.Annotations, upper.Annotations)}
}

type creator[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// createOnce creates an object unless there is one of its name.
func createOnce[T metav1.Object](ctx context.Context, im *importer, client creator[T], object T, specOf func(T) any) (action, error) {
	held, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && im.dryRunNamespaces[object.GetNamespace()]:
		return actionCreated, nil
	case apierrors.IsNotFound(err):
		_, err = client.Create(ctx, object, metav1.CreateOptions{DryRun: im.dry.option()})
		return actionCreated, err
	case equality.Semantic.DeepEqual(specOf(held), specOf(object)):
		return actionUnchanged, err
	}
	return actionKept, err
}
