package transfer

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// place is where one saved namespace goes in the target.
type place struct {
	saved  *snapshot.Namespace
	parent *string
	depth  int
	// live is the namespace in the target, or nil until it exists.
	live *corev1.Namespace
	// isOurs says that the target's namespace, or at least its Subnamespace, came from the saved namespace.
	isOurs bool
	// above is the nearest ancestor that exists in the target, or "". The namespace will inherit its rights and quotas.
	above          string
	bySubnamespace bool
	// isChanged says that this run has created the namespace or added labels or annotations to it or, in a dry run, would.
	isChanged bool
}

// scope returns the namespace in which to check rights and quotas: this one if it exists, or else its nearest existing ancestor.
func (p *place) scope() string {
	if p.live != nil {
		return p.saved.Name
	}
	return p.above
}

func (p *place) origin() metav1.Object { return &metav1.ObjectMeta{UID: p.saved.UID} }

// plan is a snapshot together with what the target already has of it.
type plan struct {
	*snapshot.Snapshot
	// places has one entry for each of the snapshot's namespaces, in the same order.
	places []*place
	byName map[string]*place
	// pending are the objects that were still to be written when findPending looked.
	pending sets.Set[snapshot.Key]
	// children has the names of each saved namespace's saved children.
	children map[string][]string
}

func newPlan(saved *snapshot.Snapshot) *plan {
	p := &plan{Snapshot: saved, byName: map[string]*place{}, children: map[string][]string{}}
	for _, namespace := range saved.Namespaces[1:] {
		p.children[*namespace.Parent] = append(p.children[*namespace.Parent], namespace.Name)
	}
	return p
}

// locate looks up the snapshot's namespaces in the target, and returns the plan for restoring them.
func (c *Cluster) locate(ctx context.Context, saved *snapshot.Snapshot, options Options) (*plan, error) {
	mayCreate, err := c.may(ctx, access.Right{Verb: "create", Resource: namespaces})
	if err != nil {
		return nil, fmt.Errorf("reaching the target: %w", err)
	}
	var found problems
	p := newPlan(saved)
	for i := range saved.Namespaces {
		at := &place{saved: &saved.Namespaces[i], parent: saved.Namespaces[i].Parent}
		isParentFixed := i > 0 || options.Parent != nil
		if i == 0 && options.Parent != nil {
			at.parent = options.Parent
		}
		if i > 0 {
			at.depth, at.above = p.byName[*at.parent].depth+1, p.byName[*at.parent].scope()
		} else if at.parent != nil {
			at.above = *at.parent
		}
		at.bySubnamespace = at.parent != nil && *at.parent != "" && (at.saved.Subnamespace != nil || !mayCreate)
		p.places, p.byName[at.saved.Name] = append(p.places, at), at
		if err := c.find(ctx, at, isParentFixed, options); err != nil {
			found.add(fmt.Errorf("namespace %s: %w", at.saved.Name, err))
		}
	}
	if top := p.places[0]; top.live == nil {
		found.add(c.checkParent(ctx, top, mayCreate))
	}
	return p, found.err(unfit)
}

func (c *Cluster) find(ctx context.Context, at *place, isParentFixed bool, options Options) error {
	name := at.saved.Name
	live, err := c.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if isNotFoundOrForbidden(err) {
		if !at.bySubnamespace || at.above != *at.parent {
			return nil
		}
		owner, err := c.copse.Subnamespaces(*at.parent).Get(ctx, name, metav1.GetOptions{})
		if isNotFoundOrForbidden(err) {
			return nil
		} else if err != nil {
			return err
		}
		at.isOurs = objects.IsFrom(owner, at.origin())
		if !at.isOurs || meta.IsStatusConditionTrue(owner.Status.Conditions, v1alpha1.ConditionStalled) {
			return fmt.Errorf("the target has a Subnamespace of that name in %s, but no such namespace that you can read; delete that Subnamespace", *at.parent)
		}
		return nil // its create is still under way
	} else if err != nil {
		return err
	}

	at.live, at.isOurs = live, objects.IsFrom(live, at.origin())
	parent, inTree := live.Labels[v1alpha1.ParentLabel]
	if !at.isOurs && isOwned(live) {
		owner, err := c.copse.Subnamespaces(parent).Get(ctx, name, metav1.GetOptions{})
		if err != nil && !isNotFoundOrForbidden(err) {
			return err
		}
		at.isOurs = err == nil && objects.IsFrom(owner, at.origin())
	}
	switch {
	case live.DeletionTimestamp != nil:
		return errors.New("a namespace of that name is being deleted in the target; try again when it is gone")
	case !at.isOurs && !options.IntoExisting:
		return errors.New("the target has another namespace of that name; delete that one, or give --into-existing to add to it")
	case at.parent != nil && !inTree:
		return errors.New("it exists in the target, but is in no tree; have a cluster admin add it with kubectl copse set-parent or set-root")
	case isParentFixed && parent != *at.parent:
		return fmt.Errorf("in the target its parent is %q, and not %q; move it with kubectl copse set-parent or set-root", parent, *at.parent)
	}
	at.parent = nil
	if inTree {
		at.parent = &parent
	}
	return nil
}

func (c *Cluster) checkParent(ctx context.Context, top *place, mayCreate bool) error {
	if top.parent != nil {
		if _, err := c.kinds.For(ctx, objects.Ref(subnamespaceKind, "", "")); errors.Is(err, client.ErrNotServed) {
			return errors.New("the target does not have Copse installed")
		} else if err != nil {
			return err
		}
	}
	if top.above == "" && !mayCreate {
		return fmt.Errorf("only a cluster admin can make %s with no parent; give --parent, with a namespace of the target in which you are an admin", top.saved.Name)
	} else if top.above == "" {
		return nil
	}
	_, err := c.copse.EffectiveHierarchyConfigs(top.above).Get(ctx, top.above, metav1.GetOptions{})
	if isNotFoundOrForbidden(err) {
		return fmt.Errorf(`namespace %s cannot be the parent of %s, because in the target it is missing, in no tree or hidden from you; name another with --parent, or give --parent="" for a root`, top.above, top.saved.Name)
	}
	return err
}

// create creates a namespace, or its Subnamespace, below parent. A dry run may pass an existing ancestor in place of the real parent.
func (c *Cluster) create(ctx context.Context, at *place, parent *string, dryRun []string) error {
	owner := objects.Ref(subnamespaceKind, "", at.saved.Name)
	if at.saved.Subnamespace != nil {
		owner = at.saved.Subnamespace.DeepCopy()
	}
	if at.bySubnamespace {
		owner.SetNamespace(*parent)
		owner.SetUID("")
		objects.DropMoveRequest(owner)
		objects.Annotate(owner, objects.OriginAnnotation, string(at.saved.UID))
		client, err := c.kinds.For(ctx, owner)
		if err == nil {
			_, err = client.Create(ctx, owner, metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
		}
		return err
	}
	askedLabels, _, _ := unstructured.NestedStringMap(owner.Object, "spec", "labels")
	askedAnnotations, _, _ := unstructured.NestedStringMap(owner.Object, "spec", "annotations")
	keys := metav1.ObjectMeta{Name: at.saved.Name, Labels: labels.Merge(at.saved.Labels, askedLabels), Annotations: labels.Merge(at.saved.Annotations, askedAnnotations)}
	keys.Annotations[objects.OriginAnnotation] = string(at.saved.UID)
	delete(keys.Annotations, v1alpha1.NamePrefixAnnotation) // it is added later: the names of descendants may be older than the prefix
	if parent != nil {
		keys.Labels[v1alpha1.ParentLabel] = *parent
	}
	_, err := c.kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: keys}, metav1.CreateOptions{DryRun: dryRun})
	return err
}

// warnOfTTL says what has become of the ttl of a namespace that was just made.
func (c *Cluster) warnOfTTL(at *place) {
	if at.saved.Subnamespace == nil {
		return
	}
	ttl, _, _ := unstructured.NestedString(at.saved.Subnamespace.Object, "spec", "ttl")
	switch {
	case ttl == "":
	case at.bySubnamespace:
		c.report.Warn(fmt.Sprintf("namespace %s has a ttl of %s, which starts again from now in the target", at.saved.Name, ttl))
	default:
		c.report.Warn(fmt.Sprintf("namespace %s had a ttl of %s; in the target no Subnamespace owns it, so it does not expire", at.saved.Name, ttl))
	}
}

// makeNamespaces creates the missing namespaces, waits until each has what it inherits, and restores labels and annotations.
func (c *Cluster) makeNamespaces(ctx context.Context, p *plan) error {
	for _, at := range p.places {
		if at.live != nil {
			continue
		}
		var err error
		if !at.isOurs {
			err = retryTransient(ctx, func() error { return c.create(ctx, at, at.parent, nil) })
		}
		if err == nil {
			err = retryTransient(ctx, func() error { return c.readUsable(ctx, at) })
		}
		if err != nil {
			return fmt.Errorf("creating namespace %s: %w", at.saved.Name, err)
		}
		at.isOurs, at.isChanged = true, true
		if at.bySubnamespace && at.saved.Subnamespace == nil && at.depth > 0 {
			c.report.Warn(fmt.Sprintf("namespace %s was saved without a Subnamespace; in the target a Subnamespace owns it, because you may not create namespaces", at.saved.Name))
		}
		c.warnOfTTL(at)
	}
	var found problems
	forEach(&found, parallelRequests, p.places, func(at *place) error {
		return c.restoreKeys(ctx, at)
	})
	if err := found.err("setting the labels and annotations of the namespaces"); err != nil {
		return err
	}
	return c.awaitAllowLists(ctx, p)
}

func (c *Cluster) readUsable(ctx context.Context, at *place) (err error) {
	name := at.saved.Name
	if at.parent != nil {
		effective, err := c.copse.EffectiveHierarchyConfigs(name).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsForbidden(err) || err == nil && meta.IsStatusConditionTrue(effective.Status.Conditions, v1alpha1.ConditionReconciling) {
			return apierrors.NewServiceUnavailable("it does not have its parent's copies yet")
		} else if err != nil {
			return err
		}
	}
	at.live, err = c.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	return err
}
