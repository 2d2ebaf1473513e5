package transfer

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
)

// Changes is what one run writes in the target or, in a dry run, would write. The zero value is empty.
type Changes struct {
	// Namespaces are those that the run creates, or adds labels or annotations to.
	Namespaces sets.Set[string]
	// Objects are those that the run creates, or hands to their controller.
	Objects sets.Set[snapshot.Key]
}

// IsEmpty reports whether the run leaves the target as it was.
func (c Changes) IsEmpty() bool { return len(c.Namespaces)+len(c.Objects) == 0 }

// add records the changes of a plan. One run makes several plans, so their changes accumulate.
func (c *Changes) add(p *plan) {
	c.Objects = c.Objects.Union(p.pending)
	changed := sets.New[string]()
	for _, at := range p.places {
		if at.isChanged {
			changed.Insert(at.saved.Name)
		}
	}
	c.Namespaces = c.Namespaces.Union(changed)
}

// findPending sets p.pending to the saved objects that must still be written in the target.
func (c *Cluster) findPending(ctx context.Context, p *plan) error {
	var found problems
	var mu sync.Mutex // guards p.pending
	p.pending = sets.New[snapshot.Key]()
	forEach(&found, parallelRequests, p.Objects, func(object snapshot.Object) error {
		saved := object.Manifest
		if p.byName[saved.GetNamespace()].live != nil {
			existing, err := c.Get(ctx, saved)
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s: %w", objects.Name(saved), err)
			}
			if err == nil && !needsWrite(existing, saved) {
				return nil
			}
		}
		mu.Lock()
		defer mu.Unlock()
		p.pending.Insert(snapshot.KeyOf(saved))
		return nil
	})
	return found.err("reading what the target has")
}

// needsWrite reports whether a restore writes to an object that exists.
func needsWrite(existing, saved *unstructured.Unstructured) bool {
	if !objects.IsExtension(saved) {
		return objects.IsDefaultServiceAccount(existing) && !objects.IsFrom(existing, saved)
	}
	return objects.Operation(existing) == objects.WaitForState || objects.IsOriginal(existing, saved) && objects.IsReleased(existing)
}

func (p *plan) isPending(object *unstructured.Unstructured) bool {
	return p.pending.Has(snapshot.KeyOf(object))
}

// preview works out what a restore would change, and changes nothing.
func (c *Cluster) preview(ctx context.Context, p *plan, changes *Changes) error {
	var found problems
	forEach(&found, parallelRequests, p.places, func(at *place) error {
		if at.live != nil {
			return c.addKeys(ctx, at, dryRun)
		}
		at.isChanged = true
		return c.warnOfPodSecurity(ctx, at)
	})
	if err := found.err(unfit); err != nil {
		return err
	}
	if err := c.findPending(ctx, p); err != nil {
		return err
	}
	changes.add(p)
	return nil
}
