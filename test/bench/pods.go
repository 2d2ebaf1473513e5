package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	root   = "acme"
	budget = "budget"
	// podsPerRound are created by many clients; one client creates a fifth of that.
	podsPerRound = 1000
)

// roomy limits are checked, and never reached.
var roomy = corev1.ResourceList{
	corev1.ResourcePods: resource.MustParse("1M"), corev1.ResourceRequestsCPU: resource.MustParse("10M"), corev1.ResourceRequestsMemory: resource.MustParse("10Pi"),
}

// newPod gives one of 100,000 sizes, so that pods are not all alike.
func newPod() *corev1.Pod {
	size := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(10+10*rand.Int64N(100), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity((1+rand.Int64N(1000))<<20, resource.BinarySI),
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("web-%016x", rand.Uint64()), Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app", Resources: corev1.ResourceRequirements{Requests: size, Limits: size}}}},
	}
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, "-", i)
	}
	return names
}

// ground is ten namespaces under one kind of admission.
type ground struct {
	*host
	namespaces []string
	// holds checks that whatever counts the pods has counted that many.
	holds func(ctx context.Context, pods int) error
}

func (g ground) createPod(ctx context.Context, i int) error {
	return errorOf(g.tenant.kube.CoreV1().Pods(g.namespaces[i%len(g.namespaces)]).Create(ctx, newPod(), create))
}

// podLoad is some creates of pods, and gives their figure.
type podLoad struct {
	pods int
	run  func(ctx context.Context, pods int, createPod func(context.Context, int) error) (float64, error)
}

var (
	manyAtOnce = podLoad{podsPerRound, func(ctx context.Context, pods int, createPod func(context.Context, int) error) (perSecond float64, err error) {
		start := time.Now()
		err = inParallel(ctx, pods, createPod)
		return float64(pods) / time.Since(start).Seconds(), err
	}}
	oneAtATime = podLoad{podsPerRound / 5, func(ctx context.Context, pods int, createPod func(context.Context, int) error) (milliseconds float64, err error) {
		return medianLatency(ctx, pods, 0, createPod)
	}}
)

func (g ground) rate(ctx context.Context) (perSecond float64, err error) {
	if perSecond, err = manyAtOnce.run(ctx, podsPerRound, g.createPod); err != nil {
		return 0, err
	}
	return perSecond, g.clear(ctx, podsPerRound)
}

func (g ground) awaitCount(ctx context.Context, pods int) error {
	return eventually(ctx, func(ctx context.Context) error { return g.holds(ctx, pods) })
}

func (g ground) clear(ctx context.Context, created int) error {
	if err := g.awaitCount(ctx, created); err != nil {
		return err
	}
	if err := inParallel(ctx, len(g.namespaces), func(ctx context.Context, i int) error {
		return g.admin.kube.CoreV1().Pods(g.namespaces[i]).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	}); err != nil {
		return err
	}
	return g.awaitCount(ctx, 0)
}

func (h *host) addQuotas(ctx context.Context, namespaces ...string) error {
	return inParallel(ctx, len(namespaces), func(ctx context.Context, i int) error {
		return errorOf(h.admin.copse.TreeQuotas(namespaces[i]).Create(ctx, &v1alpha1.TreeQuota{ObjectMeta: named(budget), Spec: v1alpha1.TreeQuotaSpec{Hard: roomy}}, create))
	})
}

// usesPods checks what the quotas of some namespaces have counted between them, and that nothing is reserved.
func (h *host) usesPods(ctx context.Context, want int, namespaces ...string) error {
	var used int
	for _, namespace := range namespaces {
		usage, err := h.admin.copse.QuotaUsages(namespace).Get(ctx, budget, get)
		if err == nil {
			err = expect("pods reserved", usage.Status.Reserved.Pods().Value(), 0)
		}
		if err != nil {
			return err
		}
		used += int(usage.Status.Used.Pods().Value())
	}
	return expect("pods used", used, want)
}

// treeGround has a root, two teams and five namespaces in each, with a quota on all thirteen.
func (h *host) treeGround(ctx context.Context) (ground, error) { return h.treeGroundIn(ctx, "") }

// treeGroundIn starts every name with a prefix, so that a cluster can hold several such trees.
func (h *host) treeGroundIn(ctx context.Context, prefix string) (ground, error) {
	top, teams := prefix+root, numbered(prefix+"team", 2)
	g := ground{host: h, namespaces: numbered(prefix+"leaf", 10), holds: func(ctx context.Context, pods int) error { return h.usesPods(ctx, pods, teams...) }}
	return g, inOrder(ctx,
		func(ctx context.Context) error { return h.addNamespaces(ctx, under(""), top) },
		func(ctx context.Context) error { return h.addNamespaces(ctx, under(top), teams...) },
		func(ctx context.Context) error { return h.addNamespaces(ctx, under(teams[0]), g.namespaces[:5]...) },
		func(ctx context.Context) error { return h.addNamespaces(ctx, under(teams[1]), g.namespaces[5:]...) },
		func(ctx context.Context) error {
			return h.addQuotas(ctx, append(append([]string{top}, teams...), g.namespaces...)...)
		},
	)
}
