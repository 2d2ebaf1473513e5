package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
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

func (g ground) rate(ctx context.Context) (perSecond float64, err error) {
	start := time.Now()
	if err := inParallel(ctx, podsPerRound, g.createPod); err != nil {
		return 0, err
	}
	return podsPerRound / time.Since(start).Seconds(), g.clear(ctx, podsPerRound)
}

func (g ground) latency(ctx context.Context) (milliseconds float64, err error) {
	if milliseconds, err = medianLatency(ctx, podsPerRound/5, 0, g.createPod); err != nil {
		return 0, err
	}
	return milliseconds, g.clear(ctx, podsPerRound/5)
}

func (g ground) clear(ctx context.Context, created int) error {
	if err := eventually(ctx, func(ctx context.Context) error { return g.holds(ctx, created) }); err != nil {
		return err
	}
	if err := inParallel(ctx, len(g.namespaces), func(ctx context.Context, i int) error {
		return g.admin.kube.CoreV1().Pods(g.namespaces[i]).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	}); err != nil {
		return err
	}
	return eventually(ctx, func(ctx context.Context) error { return g.holds(ctx, 0) })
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

func (h *host) nativeGround(ctx context.Context) (ground, error) {
	g := ground{host: h, namespaces: numbered("native", 10)}
	g.holds = func(ctx context.Context, pods int) error {
		quotas, err := h.admin.kube.CoreV1().ResourceQuotas("").List(ctx, metav1.ListOptions{})
		var used int
		for _, quota := range quotas.Items {
			used, err = used+int(quota.Status.Used.Pods().Value()), errors.Join(err, expect("amounts counted", len(quota.Status.Used), len(roomy)))
		}
		return errors.Join(err, expect("pods used", used, pods))
	}
	err := h.addNamespaces(ctx, nil, g.namespaces...)
	for _, namespace := range g.namespaces {
		quota := &corev1.ResourceQuota{ObjectMeta: named(budget), Spec: corev1.ResourceQuotaSpec{Hard: roomy}}
		err = errors.Join(err, errorOf(h.admin.kube.CoreV1().ResourceQuotas(namespace).Create(ctx, quota, create)))
	}
	if err != nil {
		return g, err
	}
	return g, g.clear(ctx, 0)
}

var podCreates = []registrationv1.RuleWithOperations{{
	Operations: []registrationv1.OperationType{registrationv1.Create},
	Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
}}

func (h *host) idleGround(ctx context.Context) (ground, error) {
	labels := map[string]string{"webhook": "idle"}
	g := ground{host: h, namespaces: numbered("idle", 10)}
	// It counts nothing, but refuses a dry run.
	g.holds = func(ctx context.Context, _ int) error {
		if _, err := h.tenant.kube.CoreV1().Pods(g.namespaces[0]).Create(ctx, newPod(), dryRun); !strings.Contains(fmt.Sprint(err), `"idle.copse.dev" denied`) {
			return errors.Join(errors.New("the idle webhook is not being called"), err)
		}
		return nil
	}
	configuration := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: named("idle"), Webhooks: []registrationv1.ValidatingWebhook{{
		Name:              "idle.copse.dev",
		ClientConfig:      registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: metav1.NamespaceDefault, Name: "kubernetes", Path: new(cluster.IdleWebhookPath)}},
		Rules:             podCreates,
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: labels},
		SideEffects:       new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}}
	return g, inOrder(ctx,
		h.StartIdleWebhook,
		func(ctx context.Context) error { return h.addNamespaces(ctx, labels, g.namespaces...) },
		func(ctx context.Context) error {
			return errorOf(h.admin.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, configuration, create))
		},
		func(ctx context.Context) error { return g.clear(ctx, 0) },
	)
}

func comparePodCreates(ctx context.Context, b *bench, h *host) error {
	tree, treeErr := h.treeGround(ctx)
	idle, idleErr := h.idleGround(ctx)
	if err := errors.Join(treeErr, idleErr); err != nil {
		return err
	}
	work, limit := "Pod creates, 32 clients", 0.85
	if h.Replicas > 1 {
		work, limit = fmt.Sprintf("%s, %d replicas", work, h.Replicas), 0.7
	}
	if err := b.compare(ctx, comparison{
		work: work, against: "The idle webhook", unit: "a second", copse: tree.rate, baseline: idle.rate, target: atLeast(limit), on: h,
	}); err != nil || h.Replicas > 1 {
		return err
	}
	native, err := h.nativeGround(ctx)
	if err != nil {
		return err
	}
	return b.compare(ctx, comparison{
		work: "Pod creates, one client", against: "ResourceQuota", unit: "ms", copse: tree.latency, baseline: native.latency, target: atMost(1), on: h,
	})
}
