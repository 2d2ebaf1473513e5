package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const listedImage = "registry.example.com/team/shop/app:1.0"

// levelsOfLists are the annotations of a root, its child and its grandchild. The root sets every list that judges a pod.
var levelsOfLists = []map[string]string{
	{
		v1alpha1.AllowAnnotationPrefix + "registries":       "docker.io/library, ghcr.io/example, registry.example.com, registry.k8s.io",
		v1alpha1.AllowAnnotationPrefix + "priority-classes": "low, normal",
		v1alpha1.AllowAnnotationPrefix + "runtime-classes":  "",
		v1alpha1.AllowAnnotationPrefix + "tolerations":      "example.com/spot",
	},
	{v1alpha1.AllowAnnotationPrefix + "registries": "ghcr.io/example, registry.example.com/team, registry.k8s.io"},
	{v1alpha1.AllowAnnotationPrefix + "registries": "ghcr.io/example/tools, registry.example.com/team/shop"},
}

// plainGround is ten namespaces in which nothing counts the pods. Each round checks that lists judge them, or that none does.
func (h *host) plainGround(prefix string, hasLists bool) ground {
	g := ground{host: h, namespaces: numbered(prefix, 10)}
	g.holds = func(ctx context.Context, _ int) error {
		return inParallel(ctx, len(g.namespaces), func(ctx context.Context, i int) error {
			_, err := h.tenant.kube.CoreV1().Pods(g.namespaces[i]).Create(ctx, newPod(), dryRun)
			if !hasLists {
				return err
			}
			return expect("an unlisted image is refused", strings.Contains(fmt.Sprint(err), "is not in the allow-list"), true)
		})
	}
	return g
}

// listsGround puts a plainGround below three levels that have the given annotations.
func (h *host) listsGround(ctx context.Context, prefix string, levels []map[string]string) (ground, error) {
	parent := ""
	for i, annotations := range levels {
		level := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, "-level-", i), Labels: under(parent), Annotations: annotations}}
		_, err := h.admin.kube.CoreV1().Namespaces().Create(ctx, level, create)
		if err == nil && i == 0 {
			_, err = h.admin.kube.RbacV1().RoleBindings(level.Name).Create(ctx, tenantBinding("tenant", "admin"), create)
		}
		if err != nil {
			return ground{}, err
		}
		parent = level.Name
	}
	g := h.plainGround(prefix, len(levels[0]) > 0)
	if err := h.addNamespaces(ctx, under(parent), g.namespaces...); err != nil {
		return g, err
	}
	return g, g.clear(ctx, 0)
}

// listedRate is the rate of creates of pods whose image the lists allow.
func (g ground) listedRate(ctx context.Context) (perSecond float64, err error) {
	start := time.Now()
	if err := inParallel(ctx, podsPerRound, func(ctx context.Context, i int) error {
		pod := newPod()
		pod.Spec.Containers[0].Image = listedImage
		return errorOf(g.tenant.kube.CoreV1().Pods(g.namespaces[i%len(g.namespaces)]).Create(ctx, pod, create))
	}); err != nil {
		return 0, err
	}
	return podsPerRound / time.Since(start).Seconds(), g.clear(ctx, podsPerRound)
}

func compareAllowLists(ctx context.Context, b *bench, h *host) error {
	listed, listedErr := h.listsGround(ctx, "listed", levelsOfLists)
	unlisted, unlistedErr := h.listsGround(ctx, "unlisted", make([]map[string]string, len(levelsOfLists)))
	outside := h.plainGround("outside", false)
	if err := errors.Join(listedErr, unlistedErr, h.addNamespaces(ctx, nil, outside.namespaces...)); err != nil {
		return err
	}
	if err := b.compare(ctx, comparison{
		work: "Pod creates under three levels of allow-lists, 32 clients", against: "A tree with no list", unit: "a second",
		copse: listed.listedRate, baseline: unlisted.listedRate, target: atLeast(0.9), on: h,
	}); err != nil {
		return err
	}
	return b.compare(ctx, comparison{
		work: "Pod creates in a tree with no list, 32 clients", against: "Namespaces in no tree", unit: "a second",
		copse: unlisted.listedRate, baseline: outside.listedRate, target: unjudged,
	})
}
