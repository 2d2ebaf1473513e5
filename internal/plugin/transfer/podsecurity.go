package transfer

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
)

const (
	podSecurityPrefix = "pod-security.kubernetes.io/"
	enforceLabel      = podSecurityPrefix + "enforce"
)

// strictness ranks a Pod Security level: 2 for restricted, 1 for baseline, and 0 for privileged or no level.
func strictness(level string) int { return slices.Index([]string{"baseline", "restricted"}, level) + 1 }

// isStricter reports whether a label is one of Pod Security's, and its mode has a stricter level in a than in b.
func isStricter(a, b map[string]string, label string) bool {
	mode := strings.TrimSuffix(label, "-version")
	return strings.HasPrefix(label, podSecurityPrefix) && strictness(a[mode]) > strictness(b[mode])
}

// ownLabels returns the namespace's saved labels, or those of its Subnamespace if they enforce a stricter Pod Security level.
func (p *place) ownLabels() map[string]string {
	if p.saved.Subnamespace == nil {
		return p.saved.Labels
	}
	asked, _, _ := unstructured.NestedStringMap(p.saved.Subnamespace.Object, "spec", "labels")
	if isStricter(asked, p.saved.Labels, enforceLabel) {
		return asked
	}
	return p.saved.Labels
}

// awaitPodSecurity waits until each namespace enforces the level that it was saved with, and that of its parent if it inherits it.
func (c *Cluster) awaitPodSecurity(ctx context.Context, found *problems, p *plan) {
	// A tenant cannot read the config, but a level that a tenant's Subnamespace sets is there before any child is made.
	config, err := c.readConfig(ctx, p)
	if err != nil {
		found.add(err)
		return
	}
	isInherited := regexp.MustCompile(tree.GlobPattern(config.InheritLabels)).MatchString(enforceLabel)
	// Parents come first, so that a child is compared with a parent that has its final level.
	forEach(found, 1, p.places, func(at *place) error {
		return await(ctx, func() error { return c.checkPodSecurity(ctx, at, isInherited) })
	})
}

func (c *Cluster) checkPodSecurity(ctx context.Context, at *place, isInherited bool) error {
	name, client := at.saved.Name, c.kube.CoreV1().Namespaces()
	live, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading namespace %s: %w", name, err)
	}
	// If this is the very namespace that was saved, it keeps whatever level its admins have given it since.
	if own := at.ownLabels(); !objects.IsOriginal(live, at.origin()) && isStricter(own, live.Labels, enforceLabel) {
		return permanentError{fmt.Errorf("namespace %s was saved with the label %s=%s, and in the target its level is lower or not set; "+
			"have a cluster admin run this command, or set that label", name, enforceLabel, own[enforceLabel])}
	}
	if isInherited && at.depth > 0 && !slices.Contains(tree.KeptKeys(tree.NamespaceOf(live)), enforceLabel) {
		parent, err := client.Get(ctx, *at.parent, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading namespace %s: %w", *at.parent, err)
		}
		if isStricter(parent.Labels, live.Labels, enforceLabel) {
			return fmt.Errorf("namespace %s has not inherited the label %s from %s yet; see kubectl copse tree", name, enforceLabel, parent.Name)
		}
	}
	cached, err := client.Get(ctx, name, fromCache)
	if err != nil {
		return fmt.Errorf("reading namespace %s: %w", name, err)
	}
	if isStricter(live.Labels, cached.Labels, enforceLabel) {
		return fmt.Errorf("kube-apiserver does not enforce the label %s of namespace %s yet", enforceLabel, name)
	}
	return nil
}

// warnOfPodSecurity warns, in a dry run, if the caller could not give a new namespace its saved Pod Security level.
func (c *Cluster) warnOfPodSecurity(ctx context.Context, at *place) error {
	if !at.bySubnamespace || !isStricter(at.saved.Labels, nil, enforceLabel) {
		return nil
	}
	mayLabel, err := c.may(ctx, access.Right{Verb: "patch", Resource: namespaces, Namespace: at.above})
	if err == nil && !mayLabel {
		c.report.Warn(fmt.Sprintf("you may not give namespace %s its label %s=%s; unless it inherits that level, a cluster admin must finish the restore",
			at.saved.Name, enforceLabel, at.saved.Labels[enforceLabel]))
	}
	return err
}
