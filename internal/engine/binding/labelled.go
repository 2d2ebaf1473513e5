package binding

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	recordTimeout = 20 * time.Second
	// Taking a type out of the record takes a list of the whole cluster. That happens dropBurst times in a row, and then once in each dropInterval.
	dropBurst    = 5
	dropInterval = 10 * time.Second
)

// TypeRecord stores the types on which the singleton label may be "true". Without it, a restart
// just after a policy's deletion would leave labels on a type that nothing names.
type TypeRecord interface {
	List(context.Context) ([]schema.GroupResource, error)
	Add(context.Context, schema.GroupResource) error
	Remove(context.Context, schema.GroupResource) error
}

// labelled watches the types in the TypeRecord for objects whose singleton label is "true".
type labelled struct {
	engine *Engine
	job    *work.Single
	// suspect is called with each such object that is new or has changed, so that its label is checked.
	suspect func(...index.ID)
	// writing is read-locked during a patch, and write-locked while a type is removed from the record.
	writing sync.RWMutex
	drops   *rate.Limiter

	mu      sync.Mutex                                       // guards the rest
	types   map[schema.GroupResource]*index.Selection[facts] // nil until the record has been read
	objects map[schema.GroupResource]sets.Set[index.ID]
	// byNamespace has the same objects as objects.
	byNamespace map[string]sets.Set[index.ID]
	// patches counts the patches of each type that have ended.
	patches map[schema.GroupResource]int
}

func newLabelled(e *Engine, suspect func(...index.ID)) *labelled {
	l := &labelled{engine: e, suspect: suspect, drops: rate.NewLimiter(rate.Every(dropInterval), dropBurst), patches: map[schema.GroupResource]int{}}
	l.job = work.NewSingle("singleton_types", 20*time.Millisecond, l.follow)
	return l
}

func (l *labelled) list() (ids []index.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, objects := range l.objects {
		ids = append(ids, objects.UnsortedList()...)
	}
	return ids
}

func (l *labelled) listIn(namespaces ...string) (ids []index.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, namespace := range namespaces {
		ids = append(ids, l.byNamespace[namespace].UnsortedList()...)
	}
	return ids
}

// forget drops all state when this replica stops leading, because the next leader may change the record.
func (l *labelled) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, selection := range l.types {
		selection.Stop()
	}
	l.types, l.objects, l.byNamespace = nil, nil, nil
}

// read returns the recorded types. It loads them from etcd once in each term as leader.
func (l *labelled) read(ctx context.Context) (sets.Set[schema.GroupResource], error) {
	l.mu.Lock()
	isRead, recorded := l.types != nil, sets.KeySet(l.types)
	l.mu.Unlock()
	if isRead {
		return recorded, nil
	}
	stored, err := l.engine.LabelledTypes.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading from Copse's etcd which types have singleton labels: %w", err)
	}
	return sets.New(stored...), l.start(stored...)
}

func (l *labelled) start(resources ...schema.GroupResource) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.types == nil {
		l.types, l.objects = map[schema.GroupResource]*index.Selection[facts]{}, map[schema.GroupResource]sets.Set[index.ID]{}
		l.byNamespace = map[string]sets.Set[index.ID]{}
	}
	for _, resource := range resources {
		clause, err := selector.Parse(v1alpha1.ObjectSelector{
			APIGroup: &resource.Group, Resources: []string{resource.Resource},
			ObjectSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{v1alpha1.SingletonLabel: "true"}}},
		})
		if err != nil {
			return err
		}
		if l.types[resource] == nil {
			l.types[resource], l.objects[resource] = l.engine.index.Select(&metav1.ObjectMeta{}, []selector.Clause{clause}, l.job.Trigger), sets.New[index.ID]()
			l.job.Trigger()
		}
	}
	return nil
}

// whileRecorded adds the type to the record if need be, and keeps it there while patch runs.
func (l *labelled) whileRecorded(ctx context.Context, resource schema.GroupResource, patch func() error) error {
	l.writing.RLock()
	defer l.writing.RUnlock()
	recording, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	recorded, err := l.read(recording)
	if err == nil && !recorded.Has(resource) {
		if err := l.engine.LabelledTypes.Add(recording, resource); err != nil {
			return fmt.Errorf("recording in Copse's etcd that the type has singleton labels: %w", err)
		}
		err = l.start(resource)
	}
	if err != nil {
		return err
	}
	err = patch()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.patches[resource]++
	return err
}

func (l *labelled) patchesOf(resource schema.GroupResource) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.patches[resource]
}

func (l *labelled) follow(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	recorded, err := l.read(ctx)
	for resource := range recorded {
		state, isClean := l.drain(resource)
		if isClean && !l.engine.anyClause(func(c selector.Clause) bool { return c.IsMarked && c.Covers(resource) }) {
			err = errors.Join(err, l.drop(ctx, state))
		}
	}
	return err
}

// drain applies a type's pending changes, and reports whether the type is known to have no label left that Copse could set to "false".
func (l *labelled) drain(resource schema.GroupResource) (state index.TypeState, isClean bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	changes, states, err := l.types[resource].Drain()
	if err != nil { // it is loading
		return state, false
	}
	for _, change := range changes {
		l.objects[resource].Delete(change.ID)
		if l.byNamespace[change.Namespace].Delete(change.ID).Len() == 0 {
			delete(l.byNamespace, change.Namespace)
		}
		if change.Object != nil && nextLabel(change.Object, false) != "" {
			l.objects[resource].Insert(change.ID)
			if l.byNamespace[change.Namespace] == nil {
				l.byNamespace[change.Namespace] = sets.New[index.ID]()
			}
			l.byNamespace[change.Namespace].Insert(change.ID)
			l.suspect(change.ID)
		}
	}
	state = states[0]
	return state, l.objects[resource].Len() == 0 && (state.Problem == nil || state.Problem.Reason == objects.ReasonTypeNotFound)
}

// drop takes a type out of the record, unless the watch has yet to show a label that was just written.
func (l *labelled) drop(ctx context.Context, of index.TypeState) error {
	if !l.drops.Allow() {
		l.job.TriggerAfter(dropInterval)
		return nil
	}
	patches := l.patchesOf(of.Resource)
	if of.Problem == nil {
		lister := &watches.Lister{Manager: l.engine.Watches, Shares: &work.Shares{}}
		if _, err := l.engine.index.CatchUp(ctx, lister, of.Type, ""); err != nil {
			return err
		}
	}
	// Patches went on during the list, so that it held up nobody's labels. The list may lack one that ended meanwhile.
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.patchesOf(of.Resource) != patches {
		l.job.Trigger()
		return nil
	}
	if _, isClean := l.drain(of.Resource); !isClean {
		return nil
	}
	// Memory is updated first: if etcd's reply is lost, the next patch must write the key again.
	l.mu.Lock()
	l.types[of.Resource].Stop()
	delete(l.types, of.Resource)
	delete(l.objects, of.Resource)
	l.mu.Unlock()
	if err := l.engine.LabelledTypes.Remove(ctx, of.Resource); err != nil {
		return fmt.Errorf("recording in Copse's etcd that %s has no singleton labels: %w", of.Resource, err)
	}
	return nil
}
