// Package release works out what applying some manifests would create and replace in a cluster, and holds that against the quotas.
package release

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/internal/core/objects"
)

// Cluster is where the release would go, as the caller sees it.
type Cluster struct {
	Client dynamic.Interface
	Mapper meta.RESTMapper
	// Namespace is for the manifests that name none.
	Namespace string
}

// manifest is one object of the release.
type manifest struct {
	*unstructured.Unstructured
	resource schema.GroupVersionResource
	// live is the object that it replaces, or nil.
	live *unstructured.Unstructured
}

func (m *manifest) String() string {
	if m.GetName() == "" {
		return objects.Name(m.Unstructured) + "/" + m.GetGenerateName()
	}
	return objects.Name(m.Unstructured)
}

func (m *manifest) kind() string { return m.GroupVersionKind().GroupKind().String() }

// planner gathers a release's changes. It only reads, and makes dry runs.
type planner struct {
	Cluster
	manifests []*manifest
	budgets   fit.Budgets
	// newNamespaces gives the parent of each namespace that the release creates, or "" for one that has none.
	newNamespaces map[string]string
	lists         map[listKey]listResult

	changes []fit.Change
	unknown sets.Set[string]
}

// Judge says whether the manifests would fit in the quotas of their namespaces.
func Judge(ctx context.Context, cluster Cluster, manifests []*unstructured.Unstructured) (fit.Verdict, error) {
	p := &planner{Cluster: cluster, newNamespaces: map[string]string{}, lists: map[listKey]listResult{}, unknown: sets.New[string]()}
	if err := p.resolve(manifests); err != nil {
		return fit.Verdict{}, err
	}
	for _, step := range []func(context.Context) error{p.findNewNamespaces, p.readBudgets, p.readLive, p.plan} {
		if err := step(ctx); err != nil {
			return fit.Verdict{}, err
		}
	}
	verdict := fit.Judge(p.changes, p.budgets)
	if verdict.Fits() {
		p.doubtHelmSecret()
	}
	verdict.Unknown = sets.List(p.unknown.Insert(verdict.Unknown...))
	return verdict, nil
}

// doubt notes something that could not be worked out.
func (p *planner) doubt(format string, args ...any) { p.unknown.Insert(fmt.Sprintf(format, args...)) }

// resolve finds each manifest's type and namespace. Of two manifests for one object the later counts, as when they are applied.
func (p *planner) resolve(manifests []*unstructured.Unstructured) error {
	type identity struct {
		resource schema.GroupResource
		key      objects.Key
	}
	positions := map[identity]int{}
	for _, object := range manifests {
		m, kind := &manifest{Unstructured: object.DeepCopy()}, object.GroupVersionKind()
		if m.GetName() == "" && m.GetGenerateName() == "" {
			return fmt.Errorf("a %s has no metadata.name", kind.Kind)
		}
		mapping, err := p.Mapper.RESTMapping(kind.GroupKind(), kind.Version)
		if meta.IsNoMatchError(err) {
			p.doubt("%s is not counted, because the cluster does not serve that kind in %s", m, kind.GroupVersion())
			continue
		} else if err != nil {
			return err
		}
		m.resource = mapping.Resource
		delete(m.Object, "status")
		if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
			m.SetNamespace("")
		} else if m.GetNamespace() == "" {
			m.SetNamespace(p.Namespace)
		}
		id := identity{m.resource.GroupResource(), objects.KeyOf(m)}
		if at, isRepeat := positions[id]; isRepeat && m.GetName() != "" {
			p.manifests[at] = m
			continue
		}
		positions[id] = len(p.manifests)
		p.manifests = append(p.manifests, m)
	}
	return nil
}

// anyBudget reports whether some quota that binds a namespace passes a test.
func (p *planner) anyBudget(namespace string, test func(*fit.Budget) bool) bool {
	return slices.ContainsFunc(p.budgets, func(b *fit.Budget) bool { return b.Binds(namespace) && test(b) })
}

// isLimited reports whether some quota limits any of the types in a namespace.
func (p *planner) isLimited(namespace string, resources ...schema.GroupResource) bool {
	return p.anyBudget(namespace, func(b *fit.Budget) bool {
		return slices.ContainsFunc(resources, func(resource schema.GroupResource) bool { return accounting.NamesType(&b.Spec, resource) })
	})
}

// isBound reports whether any quota binds a namespace.
func (p *planner) isBound(namespace string) bool {
	return p.anyBudget(namespace, func(*fit.Budget) bool { return true })
}

// readLive reads the objects that the manifests replace, where that can matter.
func (p *planner) readLive(ctx context.Context) (err error) {
	for _, m := range p.manifests {
		makesOthers := workloadPlanners[m.kind()] != nil || m.kind() == "Service"
		if p.isLimited(m.GetNamespace(), m.resource.GroupResource()) || makesOthers && p.isBound(m.GetNamespace()) {
			if m.live, err = p.find(ctx, m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) plan(ctx context.Context) error {
	isUpgrade := slices.ContainsFunc(p.manifests, func(m *manifest) bool { return m.live != nil && !m.isHook() })
	for _, m := range p.manifests {
		stages := m.stages(isUpgrade)
		if len(stages) == 0 || !p.isBound(m.GetNamespace()) {
			continue
		}
		err := p.planObject(ctx, m)
		if planWorkload := workloadPlanners[m.kind()]; err == nil && planWorkload != nil {
			err = planWorkload(p, ctx, m, stages)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m, err)
		}
	}
	return nil
}

// add records a change that a manifest makes.
func (p *planner) add(m *manifest, change fit.Change) {
	change.Namespace, change.Source = m.GetNamespace(), m.String()
	p.changes = append(p.changes, change)
}

// addCounted records objects that a controller makes for a manifest, and of which only the number is known.
func (p *planner) addCounted(m *manifest, resource schema.GroupResource, count int64) {
	p.add(m, fit.Change{New: fit.Unit{{Resource: resource}}, Count: max(count, 0)})
}
