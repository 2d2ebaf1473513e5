package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// allowancePerCopy is the time in which a tree gets back the allowance for one write of a rollout.
const allowancePerCopy = 10 * time.Millisecond

// rested lets the tree's allowance come back before each rollout. Rounds that followed one another at
// once would use it up, and would then measure the deliberate pace of a backlog.
func rested(copies int, rollout side) side {
	return func(ctx context.Context) (float64, error) {
		time.Sleep(time.Duration(copies) * allowancePerCopy)
		return rollout(ctx)
	}
}

func compareCopies(ctx context.Context, b *bench, h *host) error {
	for _, count := range []int{50, 500} {
		parent := fmt.Sprint("parent-of-", count)
		children, plain := numbered(fmt.Sprint("child-", count), count), numbered(fmt.Sprint("plain-", count), count)
		if err := errors.Join(h.addNamespaces(ctx, under(""), parent), h.addNamespaces(ctx, under(parent), children...), h.addNamespaces(ctx, nil, plain...)); err != nil {
			return err
		}
		c := comparison{
			work: fmt.Sprintf("One RoleBinding to %d children", count), against: "32 direct writers", unit: "ms", target: unjudged, on: h,
			copse: rested(count, h.untilBound(count+1, func(ctx context.Context, name string) error {
				return errorOf(h.admin.kube.RbacV1().RoleBindings(parent).Create(ctx, tenantBinding(name, "view"), create))
			})),
			baseline: h.untilBound(count, func(ctx context.Context, name string) error {
				return inParallel(ctx, count, func(ctx context.Context, i int) error {
					return errorOf(h.admin.kube.RbacV1().RoleBindings(plain[i]).Create(ctx, tenantBinding(name, "view"), create))
				})
			}),
		}
		if count == 500 {
			c.target = atMost(1.5)
		}
		if err := b.compare(ctx, c); err != nil {
			return err
		}
	}
	return compareSubstitution(ctx, b, h, "parent-of-500", 500)
}

// compareSubstitution copies one ConfigMap to the children of parent, with and without substitution. A RoleBinding cannot be substituted.
func compareSubstitution(ctx context.Context, b *bench, h *host, parent string, children int) error {
	if err := h.copyConfigMaps(ctx); err != nil {
		return err
	}
	fanOut := func(substitute string) side {
		return untilAdded(h.admin.kube.CoreV1().ConfigMaps("").Watch, children+1, func(ctx context.Context, name string) error {
			source := &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{
				"url": "https://$(COPSE_NAMESPACE).$(COPSE_ROOT).example.com", "team": "$(COPSE_PARENT)",
			}}
			source.Annotations = map[string]string{v1alpha1.SubstituteAnnotation: substitute}
			return errorOf(h.admin.kube.CoreV1().ConfigMaps(parent).Create(ctx, source, create))
		})
	}
	return b.compare(ctx, comparison{
		work: fmt.Sprintf("One ConfigMap to %d children, with substitution", children), against: "The same without", unit: "ms", target: atMost(1.3), on: h,
		copse: rested(children, fanOut("true")), baseline: rested(children, fanOut("false")),
	})
}

// untilBound times from the start of write until a watch has shown count RoleBindings of a new name.
func (h *host) untilBound(count int, write func(ctx context.Context, name string) error) side {
	return untilAdded(h.admin.kube.RbacV1().RoleBindings("").Watch, count, write)
}

// untilAdded times from the start of write until a watch has shown count objects of a new name.
func untilAdded(open func(context.Context, metav1.ListOptions) (watch.Interface, error), count int, write func(ctx context.Context, name string) error) side {
	return func(ctx context.Context) (float64, error) {
		name := "readers-" + rand.String(8)
		events, err := open(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, TimeoutSeconds: new(int64(60))})
		if err != nil {
			return 0, err
		}
		defer events.Stop()
		time.Sleep(5 * restBetween)
		start, written := time.Now(), make(chan error, 1)
		go func() { written <- write(ctx, name) }()
		for seen := range count {
			if event := <-events.ResultChan(); event.Type != watch.Added {
				return 0, errors.Join(fmt.Errorf("the watch ended after %d of %d objects", seen, count), <-written)
			}
		}
		return millisecondsSince(start), <-written
	}
}
