package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// recorder follows the host cluster's etcd itself. A watch through kube-apiserver
// would give no order across types, and would have a gap at each restart.
type recorder struct {
	etcd     *clientv3.Client
	events   clientv3.WatchChan
	revision int64
	now      state
	changes  []change
}

// newRecorder reads what exists, and records from then until it is closed.
func newRecorder(ctx context.Context, url string) (*recorder, error) {
	etcd, err := clientv3.New(clientv3.Config{Context: ctx, Endpoints: []string{url}})
	if err != nil {
		return nil, err
	}
	existing, err := etcd.Get(ctx, "/registry/", clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("reading the host's etcd: %w", err)
	}
	r := &recorder{etcd: etcd, now: state{}, revision: existing.Header.Revision}
	for _, held := range existing.Kvs {
		err = errors.Join(err, r.record(&clientv3.Event{Type: clientv3.EventTypePut, Kv: held}))
	}
	r.changes = nil
	r.events = etcd.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(r.revision+1))
	return r, err
}

func (r *recorder) close() { _ = r.etcd.Close() } // it reports only that its context ended

func (r *recorder) latest(ctx context.Context) (int64, error) {
	response, err := r.etcd.Get(ctx, "/")
	if err != nil {
		return 0, fmt.Errorf("reading the host's revision: %w", err)
	}
	return response.Header.Revision, nil
}

// catchUp returns the state of the host cluster.
func (r *recorder) catchUp(ctx context.Context) (state, error) {
	latest, err := r.latest(ctx)
	for err == nil && r.revision < latest {
		response, isOpen := <-r.events
		if !isOpen || response.Err() != nil {
			return nil, cmp.Or(response.Err(), errors.New("the watch of the host's etcd has ended"))
		}
		for _, event := range response.Events {
			r.revision, err = event.Kv.ModRevision, errors.Join(err, r.record(event))
		}
	}
	return maps.Clone(r.now), err
}

func (r *recorder) record(event *clientv3.Event) error {
	// A key is /registry/RESOURCE/NAMESPACE/NAME, or /registry/namespaces/NAME.
	parts := strings.Split(strings.TrimPrefix(string(event.Kv.Key), "/registry/"), "/")
	if !slices.Contains([]string{namespaces, pods, configMaps, roles, roleBindings}, parts[0]) || !strings.HasPrefix(parts[1], root) {
		return nil
	}
	c := change{revision: event.Kv.ModRevision, key: namespaceKey(parts[1])}
	if parts[0] != namespaces {
		c.key = key{parts[0], parts[1], parts[2]}
	}
	if c.key.name == "kube-root-ca.crt" || c.key.name == expiryBinding {
		return nil
	}
	if event.Type == clientv3.EventTypePut {
		decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(event.Kv.Value, nil, nil)
		if err != nil {
			return fmt.Errorf("reading %s: %w", event.Kv.Key, err)
		}
		c.next = objectOf(decoded.(metav1.Object))
	}
	r.now.apply(c)
	r.changes = append(r.changes, c)
	return nil
}

func objectOf(item metav1.Object) *object {
	labels := item.GetLabels()
	result := &object{
		isTerminating: item.GetDeletionTimestamp() != nil,
		parent:        labels[v1alpha1.ParentLabel], from: labels[v1alpha1.InheritedFromLabel], depths: map[string]int{},
	}
	if result.isTerminating {
		result.deletedAt = item.GetDeletionTimestamp().Time
	}
	for label, text := range labels {
		if ancestor, isDepth := strings.CutSuffix(label, v1alpha1.DepthLabelSuffix); isDepth {
			depth, err := strconv.Atoi(text)
			result.depths[ancestor] = depth
			if err != nil {
				result.depths[ancestor] = -1
			}
		}
	}
	return result
}

// readStored gives what exists of Copse's stored kinds.
func (u user) readStored(ctx context.Context) (state, error) {
	result := state{}
	for _, resource := range storedKinds {
		list, err := u.copse.RESTClient().Get().Resource(resource).Do(ctx).Get()
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource, err)
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			kind := item.(storedKind)
			held := object{isReady: isReady(*kind.GetProgress())}
			if quota, isQuota := item.(*v1alpha1.TreeQuota); isQuota {
				held.limits, held.guaranteed = countsOf(quota.Spec.Hard), countsOf(quota.Spec.Guaranteed)
			}
			if sub, isSubnamespace := item.(*v1alpha1.Subnamespace); isSubnamespace && sub.Status.ExpiresAt != nil {
				held.expiresAt = sub.Status.ExpiresAt.Time
			}
			result[key{resource, kind.GetNamespace(), kind.GetName()}] = held
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return result, nil
}

type storedKind interface {
	metav1.Object
	GetProgress() *v1alpha1.Progress
}
