package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// inForceTime is how long a policy or a quota may take to come into force.
const inForceTime = 30 * time.Second

// fromCache makes a get read from kube-apiserver's watch cache, which also feeds its admission plugins.
var fromCache = metav1.GetOptions{ResourceVersion: "0"}

// permanentError marks an error that waiting will not fix, so that await stops at once.
type permanentError struct{ error }

// await polls test until it passes, fails with a lasting error, or inForceTime is up. It returns the test's last error.
func await(ctx context.Context, test func() error) error {
	var last error
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, inForceTime, true, func(context.Context) (bool, error) {
		err := test()
		if err == nil || last == nil || ctx.Err() == nil { // a request that was cut short says nothing
			last = err
		}
		_, isLasting := errors.AsType[permanentError](err)
		return err == nil || isLasting, nil
	})
	return last
}

// notInForce is the heading of every failure that stops a restore before its workloads.
func notInForce(what string) string {
	return what + " are not enforced yet, so the restore stops before any workload or RoleBinding; fix the cause below, and run the same command again"
}

// enforcePolicies restores the subtree's policies, such as NetworkPolicies and LimitRanges. It returns when each namespace
// has those, the ones that it inherits from the target, and its Pod Security level.
func (c *Cluster) enforcePolicies(ctx context.Context, p *plan) error {
	policies := p.inStages(stagePolicies, stagePolicies)
	if err := c.write(ctx, p, policies, notInForce("the policies")); err != nil {
		return err
	}
	var found problems
	c.awaitCopies(ctx, &found, p, policies)
	if slices.ContainsFunc(p.inStages(stageAccess, stageRest), p.isPending) {
		forEach(&found, parallelRequests, p.places, func(at *place) error { return c.awaitInherited(ctx, at) })
		c.awaitPodSecurity(ctx, &found, p)
	}
	return found.err(notInForce("the policies"))
}

// awaitInherited waits until a namespace has every copy that Copse knows to be due.
func (c *Cluster) awaitInherited(ctx context.Context, at *place) error {
	if at.parent == nil {
		return nil
	}
	name := at.saved.Name
	return await(ctx, func() error {
		effective, err := c.copse.EffectiveHierarchyConfigs(name).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading what namespace %s inherits: %w", name, err)
		}
		verdict := conditions.VerdictOf(effective.Status.Progress)
		// Copse gives these two reasons only when it has nothing left to write.
		if verdict.Condition == v1alpha1.ConditionReady || verdict.Reason == "Conflict" || verdict.Reason == "BadException" {
			return nil
		}
		return fmt.Errorf("namespace %s lacks some of what it inherits: %s", name, verdict.Message)
	})
}

// awaitCopies waits until kube-apiserver serves each object, in its own namespace and wherever Copse is to copy it.
// A namespace's Ready condition cannot show that: it may date from before Copse saw the object.
func (c *Cluster) awaitCopies(ctx context.Context, found *problems, p *plan, objects []*unstructured.Unstructured) {
	if len(objects) == 0 {
		return
	}
	config, err := c.readConfig(ctx, p)
	if err != nil {
		found.add(err)
		return
	}
	objectsIn := byNamespace(objects)
	forEach(found, parallelRequests, p.places, func(at *place) error {
		due, err := c.dueIn(ctx, at, objectsIn, config)
		if err != nil {
			return err
		}
		return await(ctx, func() error {
			for ; len(due) > 0; due = due[1:] {
				if err := c.checkServed(ctx, due[0], at.saved.Name); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// readConfig returns the HierarchyConfig's spec. The spec is empty for a tenant, who may not read it.
func (c *Cluster) readConfig(ctx context.Context, p *plan) (v1alpha1.HierarchyConfigSpec, error) {
	if len(p.places) == 1 { // nothing flows down, and a namespace outside the trees needs no Copse
		return v1alpha1.HierarchyConfigSpec{}, nil
	}
	config, err := c.copse.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	if isNotFoundOrForbidden(err) {
		return v1alpha1.HierarchyConfigSpec{}, nil
	}
	if err != nil {
		return v1alpha1.HierarchyConfigSpec{}, fmt.Errorf("reading the HierarchyConfig: %w", err)
	}
	return config.Spec, nil
}

// dueIn returns the items that a namespace must hold: its own, and those that Copse copies to it in the target.
func (c *Cluster) dueIn(ctx context.Context, at *place, itemsIn map[string][]*unstructured.Unstructured, config v1alpha1.HierarchyConfigSpec) ([]*unstructured.Unstructured, error) {
	name, effective := at.saved.Name, &v1alpha1.EffectiveHierarchyConfig{}
	excluded, err := selector.ParseLabels(config.ExcludeObjects)
	if err == nil && at.depth > 0 {
		effective, err = c.copse.EffectiveHierarchyConfigs(name).Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("reading what namespace %s inherits: %w", name, err)
	}
	path := append(slices.Clone(effective.Status.Ancestors), name)
	var above []*unstructured.Unstructured
	for _, ancestor := range effective.Status.Ancestors {
		above = append(above, itemsIn[ancestor]...)
	}
	due := slices.Clone(itemsIn[name])
	for _, object := range above {
		client, err := c.kinds.For(ctx, object)
		if err != nil {
			return nil, err
		}
		// The target's object decides, because someone may have changed its exceptions since it was saved.
		source, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", objects.Name(object), err)
		}
		judge := copies.Explainer{Resource: client.GroupResource, Mode: copies.ModeFrom(effective.Status, client.GroupResource, object.GetNamespace()), Excluded: excluded}
		if judge.WhyNotTo(source, path, effective.Labels) == "" {
			due = append(due, object)
		}
	}
	return due, nil
}

// checkServed returns an error while an object, or its copy, is not yet in force in a namespace.
func (c *Cluster) checkServed(ctx context.Context, saved *unstructured.Unstructured, namespace string) error {
	ref := objects.Ref(saved.GroupVersionKind(), namespace, saved.GetName())
	client, err := c.kinds.For(ctx, ref)
	if err != nil {
		return err
	}
	served, err := client.Get(ctx, ref.GetName(), fromCache)
	switch {
	case apierrors.IsNotFound(err) && namespace != saved.GetNamespace():
		return fmt.Errorf("%s has not been copied to namespace %s; kubectl copse why %s/%s -n %[2]s gives the cause. "+
			"If excludeObjects in the HierarchyConfig matches the object, which only a cluster admin can check, annotate the object %[5]s=true",
			objects.Name(saved), namespace, client.GroupResource, saved.GetName(), v1alpha1.NoneAnnotation)
	case err != nil:
		return fmt.Errorf("%s: %w", objects.Name(ref), err)
	case stageOf(saved) == stageResourceQuotas:
		return c.checkCounted(served)
	}
	return nil
}
