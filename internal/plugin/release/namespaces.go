package release

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// findNewNamespaces finds the namespaces that the release creates, and charges each to its parent.
func (p *planner) findNewNamespaces(ctx context.Context) error {
	// Namespaces go first, since a Subnamespace may lie in one of them.
	for _, kind := range []string{"Namespace", "Subnamespace." + v1alpha1.GroupName} {
		for _, m := range p.manifests {
			if m.kind() != kind {
				continue
			}
			live, err := p.find(ctx, m)
			if err != nil {
				return err
			}
			if live != nil {
				continue
			}
			parent := m.GetNamespace()
			if kind == "Namespace" {
				parent = m.GetLabels()[v1alpha1.ParentLabel]
			}
			p.newNamespaces[m.GetName()] = parent
			if parent != "" {
				p.changes = append(p.changes, fit.Change{Namespace: parent, Source: m.String(), New: fit.Unit{{Resource: accounting.Namespaces}}, Count: 1})
			}
		}
	}
	return nil
}

// existingAncestor returns a namespace itself if it exists, or else the one below which the release creates it, or "".
func (p *planner) existingAncestor(namespace string) string {
	for range len(p.newNamespaces) + 1 {
		if !p.isNew(namespace) {
			return namespace
		}
		namespace = p.newNamespaces[namespace]
	}
	return "" // the parents form a cycle
}

// readBudgets reads the quotas of every namespace that the release writes to.
func (p *planner) readBudgets(ctx context.Context) error {
	written := sets.New[string]()
	for _, m := range p.manifests {
		written.Insert(m.GetNamespace())
	}
	for name, parent := range p.newNamespaces {
		written.Insert(name, parent)
	}
	for _, namespace := range sets.List(written.Delete("")) {
		err := p.readBudgetsOf(ctx, namespace)
		if apierrors.IsForbidden(err) && namespace != p.Namespace {
			p.doubt("you may not read the quotas of namespace %s, so the release's objects there are not counted", namespace)
		} else if err != nil {
			return fmt.Errorf("reading the quotas of namespace %s: %w", namespace, err)
		}
	}
	return nil
}

func (p *planner) readBudgetsOf(ctx context.Context, namespace string) error {
	home := p.existingAncestor(namespace)
	if home == "" {
		return nil
	}
	applied, err := decodeAll[v1alpha1.AppliedQuota](p.list(ctx, appliedQuotas, home))
	if err != nil {
		return err
	}
	if len(applied) == 0 {
		// A misspelt name must not read as a namespace with no limits.
		if _, err := p.Client.Resource(namespaces).Get(ctx, home, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return err
		}
	}
	p.budgets.AddApplied(namespace, applied)
	if home != namespace {
		p.doubt("namespace %s is new, so what it will inherit, such as copies, LimitRanges and ResourceQuotas, is not counted", namespace)
	}
	native, err := decodeAll[corev1.ResourceQuota](p.listIfAllowed(ctx, resourceQuotas, namespace))
	for i := range native {
		p.budgets.AddNative(&native[i])
	}
	return err
}
