package transfer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const unfit = "the target cannot take the subtree"

var (
	dryRun     = []string{metav1.DryRunAll}
	treeQuotas = v1alpha1.Resource("treequotas")
)

// check finds what would stop a restore, and changes nothing. In a namespace that exists, the
// target itself judges a dry run of each object. For the rest it goes by the nearest ancestor.
func (c *Cluster) check(ctx context.Context, found *problems, p *plan, remade []listed, options Options) {
	forEach(found, parallelRequests, p.places, func(at *place) error { return c.checkNamespace(ctx, at) })

	var mu sync.Mutex // guards the next three
	needed, absent, hasBegun := rights{}, []listed(nil), false
	forEach(found, parallelRequests, p.Objects, func(object snapshot.Object) error {
		saved, at := object.Manifest, p.byName[object.Manifest.GetNamespace()]
		client, err := c.kinds.For(ctx, saved)
		if err != nil {
			return err
		} else if !client.Namespaced {
			return fmt.Errorf("the kind %s of %s is not namespaced in the target", saved.GetKind(), saved.GetAPIVersion())
		}
		var placed *unstructured.Unstructured
		if at.live != nil {
			placed, err = p.dryRunObject(ctx, client, saved)
		}
		mu.Lock()
		defer mu.Unlock()
		// What a dry run returns was never stored.
		isAbsent := placed == nil || placed.GetResourceVersion() == ""
		needed.toRestore(object, client, at, isAbsent)
		if isAbsent {
			found.add(CheckMachineState(saved, options))
			absent = append(absent, listed{saved, client.GroupResource})
		} else if objects.IsFrom(placed, saved) && stageOf(saved) > stageAccounts { // the dry run of an update looks stored
			hasBegun = true
		}
		if err != nil {
			return fmt.Errorf("%s: %w", objects.Name(saved), err)
		}
		return nil
	})
	c.checkRights(ctx, found, "target", needed)
	if hasBegun {
		remade = nil // the target may have made some, under other names
	}
	if !options.SkipQuotaCheck {
		c.checkQuotas(ctx, found, p, absent, remade)
		c.checkSavedQuotas(found, p, absent, remade)
	}
	found.add(c.warnOfLostCopies(ctx, p))
	found.add(c.warnOfLostLists(ctx, p.places[0]))
	found.add(c.warnOfLostLevel(ctx, p.places[0]))
}

func (c *Cluster) checkNamespace(ctx context.Context, at *place) error {
	parent := &at.above
	switch {
	case at.live != nil || at.isOurs, at.depth > 0 && at.above == "":
		return nil
	case at.depth == 0:
		parent = at.parent
	}
	if err := c.create(ctx, at, parent, dryRun); err != nil {
		return fmt.Errorf("namespace %s: %w", at.saved.Name, err)
	}
	return nil
}

// dryRunObject dry-runs the restore of an object. It returns nil if the object needs a Role or ServiceAccount that the snapshot will provide.
func (p *plan) dryRunObject(ctx context.Context, api client.Resource, saved *unstructured.Unstructured) (placed *unstructured.Unstructured, err error) {
	err = retryTransient(ctx, func() error {
		placed, err = client.CreateSaved(ctx, api, saved, dryRun)
		if err != nil && p.willProvide(saved, err) {
			placed, err = nil, nil
		}
		return err
	})
	return placed, err
}

func (p *plan) willProvide(saved *unstructured.Unstructured, refusal error) bool {
	var key snapshot.Key
	switch kind, _, _ := unstructured.NestedString(saved.Object, "roleRef", "kind"); {
	case kind == "Role" && apierrors.IsNotFound(refusal):
		key.Group, key.Kind = rbacv1.GroupName, kind
		key.Name, _, _ = unstructured.NestedString(saved.Object, "roleRef", "name")
	case lacksAccount(refusal):
		key.Kind = "ServiceAccount"
		key.Name, _, _ = unstructured.NestedString(saved.Object, "spec", "serviceAccountName")
	}
	for at := p.byName[saved.GetNamespace()]; at != nil; at = p.byName[ptr.Deref(at.parent, "")] {
		key.Namespace = at.saved.Name
		if p.Find(key) != nil {
			return true
		}
		if at.depth == 0 {
			break
		}
	}
	return false
}

func (r rights) toRestore(object snapshot.Object, client client.Resource, at *place, isAbsent bool) {
	r.need(client.GroupResource, at.scope(), "get")
	if object.Ready {
		r.need(client.GroupResource, at.scope(), "list", "watch")
	}
	if !isAbsent {
		return
	}
	r.need(client.GroupResource, at.scope(), "create")
	if target, _, _ := unstructured.NestedString(object.Manifest.Object, "spec", "target"); client.GroupResource == treeQuotas && target == "" {
		r.need(treeQuotas, at.above, "create") // a quota is set from above
	}
	if objects.IsExtension(object.Manifest) {
		r.need(client.GroupResource, at.scope(), "patch")
		if status := client.GroupResource; object.Manifest.Object["status"] != nil {
			if client.HasStatus {
				status.Resource += "/status"
			}
			r.need(status, at.scope(), "update")
		}
	}
}

// warnOfLostCopies warns of the types that the source copied within the subtree and the target does not, as far as a tenant can see.
func (c *Cluster) warnOfLostCopies(ctx context.Context, p *plan) error {
	top := p.places[0]
	if top.parent == nil || top.scope() == "" {
		return nil
	}
	effective, err := c.copse.EffectiveHierarchyConfigs(top.scope()).Get(ctx, top.scope(), metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading what the target copies: %w", err)
	}
	config, err := c.readConfig(ctx, p)
	if err != nil {
		return err
	}
	lost := sets.New[string]()
	for _, at := range p.places {
		for _, resource := range at.saved.Inherits {
			if !p.copiesTo(at, schema.ParseGroupResource(resource), effective, config) {
				lost.Insert(resource)
			}
		}
	}
	if len(lost) > 0 {
		c.report.Warn("the target's HierarchyConfig does not copy these types, so the restored namespaces will lack their copies until a cluster admin adds them: " + strings.Join(sets.List(lost), ", "))
	}
	return nil
}

// copiesTo reports whether the target copies a type from any of a namespace's ancestors in the snapshot. effective is the view of the
// nearest namespace that exists. Only the config shows the overrides further down, and it is empty for a tenant.
func (p *plan) copiesTo(at *place, resource schema.GroupResource, effective *v1alpha1.EffectiveHierarchyConfig, config v1alpha1.HierarchyConfigSpec) bool {
	listed := slices.IndexFunc(config.Resources, func(entry v1alpha1.PropagatedResource) bool {
		return entry.Group == resource.Group && entry.Resource == resource.Resource
	})
	if listed < 0 {
		return copies.IsCopying(copies.ModeFrom(effective.Status, resource, effective.Name))
	}
	var homes []string
	for at.depth > 0 {
		at = p.byName[*at.parent]
		homes = append(homes, at.saved.Name)
	}
	path := append(slices.Clone(effective.Status.Ancestors), effective.Name)
	for _, home := range slices.Backward(homes) {
		path = append(path, home)
		if copies.IsCopying(copies.PolicyFor(config.Resources[listed], path).Mode) {
			return true
		}
	}
	return false
}
