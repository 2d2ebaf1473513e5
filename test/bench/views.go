package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type watcher interface {
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type reader[T any] interface {
	watcher
	Get(context.Context, string, metav1.GetOptions) (T, error)
}

// viewCase is a view, and a type whose objects it counts.
type viewCase struct {
	kind    string
	views   watcher
	get     func(context.Context) (runtime.Object, error)
	count   func(runtime.Object) int
	objects watcher
	add     func(ctx context.Context, name string) error
}

func viewOf[T runtime.Object](kind string, client reader[T], name string, count func(T) int, objects watcher, add func(context.Context, string) error) viewCase {
	return viewCase{
		kind: kind, views: client, objects: objects, add: add,
		get:   func(ctx context.Context) (runtime.Object, error) { return client.Get(ctx, name, get) },
		count: func(view runtime.Object) int { return count(view.(T)) },
	}
}

func (h *host) viewCases(namespace string) []viewCase {
	own, pods := h.tenant.copse, h.tenant.kube.CoreV1().Pods(namespace)
	configMaps, roles := h.tenant.kube.CoreV1().ConfigMaps(namespace), h.tenant.kube.RbacV1().Roles(namespace)
	addConfigMap := func(ctx context.Context, name string) error {
		return errorOf(configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name)}, create))
	}
	return []viewCase{
		viewOf("EffectiveHierarchyConfig", own.EffectiveHierarchyConfigs(namespace), namespace,
			func(v *v1alpha1.EffectiveHierarchyConfig) int {
				return int(v.Status.Resources[slices.IndexFunc(v.Status.Resources, func(r v1alpha1.ResourceCount) bool { return r.Resource == "roles" })].SourceObjects)
			},
			roles, func(ctx context.Context, name string) error {
				// A tenant's write of a Role would wait for kube-apiserver's 100 ms tick, and hide the lag.
				return errorOf(h.admin.kube.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: named(name)}, create))
			}),
		viewOf("QuotaUsage", own.QuotaUsages(namespace), budget, func(v *v1alpha1.QuotaUsage) int { return int(v.Status.Used.Pods().Value()) },
			pods, func(ctx context.Context, _ string) error { return errorOf(pods.Create(ctx, newPod(), create)) }),
		viewOf("ReadinessStatus", own.ReadinessStatuses(namespace), "all", func(v *v1alpha1.ReadinessStatus) int { return int(v.Status.Ready) }, configMaps, addConfigMap),
		viewOf("BindingResolution", own.BindingResolutions(namespace), "all", func(v *v1alpha1.BindingResolution) int { return int(v.Status.ObjectCount) }, configMaps, addConfigMap),
	}
}

func compareViews(ctx context.Context, b *bench, h *host) error {
	tree, err := h.treeGround(ctx)
	if err != nil {
		return err
	}
	namespace, configMaps := tree.namespaces[0], v1alpha1.ObjectSelector{APIGroup: new(""), Resources: []string{"configmaps"}}
	if err := errors.Join(
		errorOf(h.tenant.copse.ReadinessChecks(namespace).Create(ctx, &v1alpha1.ReadinessCheck{
			ObjectMeta: named("all"), Spec: v1alpha1.ReadinessCheckSpec{Targets: []v1alpha1.ReadinessTarget{{ObjectSelector: configMaps}}},
		}, create)),
		errorOf(h.tenant.copse.BindingPolicies(namespace).Create(ctx, &v1alpha1.BindingPolicy{
			ObjectMeta: named("all"), Spec: v1alpha1.BindingPolicySpec{Downsync: []v1alpha1.DownsyncClause{{ObjectSelector: configMaps}}},
		}, create)),
		errorOf(h.tenant.kube.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: named("settings"), Data: map[string]string{"key": "value"}}, create)),
	); err != nil {
		return err
	}
	getting := func(read func(context.Context) (runtime.Object, error)) side {
		return func(ctx context.Context) (float64, error) {
			return medianLatency(ctx, 300, 0, func(ctx context.Context, _ int) error { return errorOf(read(ctx)) })
		}
	}
	againstConfigMap := func(work string, goal target, read func(context.Context) (runtime.Object, error)) comparison {
		return comparison{
			work: work, against: "Get of a ConfigMap", unit: "ms", target: goal, on: h, copse: getting(read),
			baseline: getting(func(ctx context.Context) (runtime.Object, error) {
				return h.tenant.kube.CoreV1().ConfigMaps(namespace).Get(ctx, "settings", get)
			}),
		}
	}
	// A get of an EffectiveHierarchyConfig makes these two trips, one within the other.
	gets := []comparison{
		againstConfigMap("List of one EffectiveHierarchyConfig, which reads no twin", unjudged, func(ctx context.Context) (runtime.Object, error) {
			return h.tenant.copse.EffectiveHierarchyConfigs(namespace).List(ctx, metav1.ListOptions{})
		}),
		againstConfigMap("Get of the Namespace that is its twin", unjudged, func(ctx context.Context) (runtime.Object, error) {
			return h.tenant.kube.CoreV1().Namespaces().Get(ctx, namespace, get)
		}),
	}
	var events []comparison
	for _, c := range h.viewCases(namespace) {
		gets = append(gets, againstConfigMap("Get of "+c.kind, atMost(2), c.get))
		events = append(events, comparison{
			work: "Watch event of " + c.kind, against: "That of the object", unit: "ms", target: laterBy(25), copse: c.untilViewShows, baseline: c.untilObjectShows,
		})
	}
	for _, c := range append(gets, events...) {
		if err := b.compare(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (c viewCase) untilViewShows(ctx context.Context) (float64, error) {
	view, err := c.get(ctx)
	if err != nil {
		return 0, err
	}
	held := c.count(view)
	return c.untilEvent(ctx, c.views, func(view runtime.Object, added int) bool { return c.count(view) == held+added })
}

func (c viewCase) untilObjectShows(ctx context.Context) (float64, error) {
	return c.untilEvent(ctx, c.objects, func(runtime.Object, int) bool { return true })
}

// untilEvent times from the start of each create until a watch shows it.
func (c viewCase) untilEvent(ctx context.Context, source watcher, shows func(object runtime.Object, added int) bool) (float64, error) {
	stream, err := source.Watch(ctx, metav1.ListOptions{
		TimeoutSeconds: new(int64(60)), SendInitialEvents: new(false), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})
	if err != nil {
		return 0, err
	}
	defer stream.Stop()
	time.Sleep(restBetween)
	return medianLatency(ctx, 7, restBetween, func(ctx context.Context, i int) error {
		if err := c.add(ctx, "new-"+rand.String(8)); err != nil {
			return err
		}
		for event := range stream.ResultChan() {
			if event.Type == watch.Error {
				return fmt.Errorf("the watch failed: %v", event.Object)
			} else if shows(event.Object, i+1) {
				return nil
			}
		}
		return errors.New("the watch ended before it showed the change")
	})
}
