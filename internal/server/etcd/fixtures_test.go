package etcd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
)

const smallSize = 16 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatalf("never came true: %s", what)
	}
}

// hostState is what a snapshot of a fakeHost holds.
type hostState struct {
	record              *corev1.ConfigMap
	revision, compacted uint64
	// cachedAt, if it is higher than revision, is that of the lists which a stale cache serves.
	cachedAt uint64
	isDown   bool
}

// fakeHost is a cluster with one ConfigMap.
type fakeHost struct {
	coreclient.ConfigMapInterface
	mu sync.Mutex // guards hostState
	hostState
}

func (h *fakeHost) change(edit func(*hostState)) hostState {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit(&h.hostState)
	return h.hostState
}

func (h *fakeHost) snapshot() hostState { return h.change(func(*hostState) {}) }

func (h *fakeHost) ConfigMaps(string) coreclient.ConfigMapInterface { return h }

func (h *fakeHost) Revision(context.Context, schema.GroupResource) (uint64, error) {
	return h.snapshot().revision, nil
}

func (h *fakeHost) Get(context.Context, string, metav1.GetOptions) (*corev1.ConfigMap, error) {
	switch now := h.snapshot(); {
	case now.isDown:
		return nil, errors.New("connection refused")
	case now.record == nil:
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), RecordName)
	default:
		return now.record.DeepCopy(), nil
	}
}

func (h *fakeHost) List(_ context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	now := h.snapshot()
	if options.ResourceVersion != "" && objects.Revision(options.ResourceVersion) < now.compacted {
		return nil, apierrors.NewResourceExpired("too old")
	}
	return &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.FormatUint(max(now.revision, now.cachedAt), 10)}}, nil
}

func (h *fakeHost) Create(ctx context.Context, record *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return h.Update(ctx, record, metav1.UpdateOptions{})
}

func (h *fakeHost) Update(_ context.Context, record *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.isDown || h.record != nil && h.record.ResourceVersion != record.ResourceVersion {
		return nil, apierrors.NewConflict(corev1.Resource("configmaps"), RecordName, errors.New("it has changed"))
	}
	h.revision++
	h.record = record.DeepCopy()
	h.record.ResourceVersion = strconv.FormatUint(h.revision, 10)
	return h.record.DeepCopy(), nil
}

// site is a small real etcd beside a fake cluster.
type site struct {
	*testing.T
	host     *fakeHost
	endpoint string
	etcd     *clientv3.Client
	embedded *Embedded
}

func newSite(t *testing.T) site {
	t.Helper()
	t.Parallel()
	embedded, err := StartEmbedded(t.Context(), t.TempDir(), smallSize)
	must(t, err)
	embedded.Stop = sync.OnceFunc(embedded.Stop) // a test may stop it early
	t.Cleanup(embedded.Stop)
	etcd, err := dial(storagebackend.TransportConfig{ServerList: []string{embedded.Endpoint}})
	must(t, err)
	t.Cleanup(func() { _ = etcd.Close() })
	return site{t, &fakeHost{hostState: hostState{revision: 100}}, embedded.Endpoint, etcd, embedded}
}

// replica is a Store that runs until stop is called. Its client stays open after that, as if the process were paused.
type replica struct {
	*Store
	stop func()
}

// start returns once the replica is ready, or wants to start again.
func (s site) start(keeper Keeper) replica {
	s.Helper()
	config := Config{
		Storage: &storagebackend.Config{Prefix: "/copse", Transport: storagebackend.TransportConfig{ServerList: []string{s.endpoint}}},
		Keeper:  keeper, Host: s.host, Namespace: "copse-system", Cluster: s.host, Contact: &watches.Contact{}, RecordChanged: func(ledger.Quota) {},
	}
	if keeper == KeptByProcess {
		config.Embedded = s.embedded
	}
	store, err := Open(config)
	must(s.T, err)
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { store.Run(ctx) })
	s.Cleanup(store.Close)
	s.Cleanup(running.Wait)
	await(s.T, "the replica has started", func() bool { return store.Guard.HasSynced() || store.Guard.hasChanged() })
	return replica{store, func() { cancel(); running.Wait() }}
}

func (s site) putBallast(key int) error {
	_, err := s.etcd.Put(s.Context(), "/ballast/"+strconv.Itoa(key), strings.Repeat("x", 512<<10))
	return err
}

// fill returns once etcd has raised its alarm, with so much data that only deletes can make room.
func (s site) fill() {
	s.Helper()
	for i := 0; ; i++ {
		err := s.putBallast(i)
		if !errors.Is(err, rpctypes.ErrNoSpace) {
			must(s.T, err)
			continue
		}
		_, defragmentErr := s.etcd.Defragment(s.Context(), s.endpoint)
		status, err := s.etcd.Status(s.Context(), s.endpoint)
		must(s.T, errors.Join(defragmentErr, err))
		if status.DbSize > smallSize*96/100 {
			return
		}
		_, err = s.etcd.AlarmDisarm(s.Context(), &clientv3.AlarmMember{})
		must(s.T, err)
	}
}

func (s site) deleteBallast() {
	s.Helper()
	_, err := s.etcd.Delete(s.Context(), "/ballast/", clientv3.WithPrefix())
	must(s.T, err)
}
