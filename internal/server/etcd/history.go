package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
)

const (
	lookInterval = time.Second
	// epochReadTimeout is short, so that a replica keeps its contact with the cluster while Copse's etcd is down.
	epochReadTimeout = 500 * time.Millisecond
	// startPoll is the pause between tries while a replica starts.
	startPoll = 20 * time.Millisecond
)

// Cluster gives the present revision of one of the cluster's types.
type Cluster interface {
	Revision(context.Context, schema.GroupResource) (uint64, error)
}

// counts is what History needs of the quota ledger. Its methods are documented on *ledger.Etcd.
type counts interface {
	Loaded() bool
	Revision() int64
	HostRevisions() map[string]uint64
}

// History detects that the cluster's etcd has been restored to an earlier state. It then begins a new epoch, drops
// every count, and has the process start again, which reads every cache anew. Every replica runs one.
type History struct {
	guard   *Guard
	epochs  epochs
	cluster Cluster
	contact *watches.Contact
	counts  counts
	// forgetCounts drops every count in the ledger, for as long as an epoch's key stays as it is.
	forgetCounts func(context.Context, epoch) error

	looks, beats *work.Single
	// Only the job beats uses these two.
	ledgerAtBeat int64
	lastAudit    time.Time

	mu sync.Mutex // guards the rest
	// own is the epoch of this process. It is nil until begin has read it, and never changes after.
	own *epoch
	// beat is the highest that this process has met, and beatAt is when it first met that one.
	beat   uint64
	beatAt time.Time
	// checked is the ConfigMap as the latest look found it, if a beat may be written on it.
	checked *corev1.ConfigMap
	// beatErr says why the latest beat was not written.
	beatErr error
	// sign says what has shown a restore. Once it is set, it stays.
	sign string
}

// followHistory returns a History that has not looked yet.
func followHistory(guard *Guard, epochs epochs, cluster Cluster, counts counts, forgetCounts func(context.Context, epoch) error) *History {
	h := &History{guard: guard, epochs: epochs, cluster: cluster, contact: guard.Contact, counts: counts, forgetCounts: forgetCounts}
	h.looks = work.NewSingle("host_history", startPoll, h.look)
	h.beats = work.NewSingle("host_beat", 0, h.keepBeating)
	return h
}

// begin reads the epoch of this process. The ledger must be read after that, or it could hold counts from an earlier one.
func (h *History) begin(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, lookInterval, true, func(ctx context.Context) (bool, error) {
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		own, last, err := h.epochs.read(reading)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Could not read from Copse's etcd at startup and will try again")
			return false, nil
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.own, h.beat = &own, last.Count
		if own.HasOldCounts {
			h.sign = "an earlier process detected the restore"
		}
		return true, nil
	})
}

func (h *History) run(ctx context.Context) { work.Together(ctx, h.looks.Run, h.beats.Run) }

// ownEpoch returns the epoch in which this process may write to the ledger, or why it may not.
func (h *History) ownEpoch() (epoch, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.own == nil || h.own.HasOldCounts {
		return epoch{}, ErrChanged
	}
	return *h.own, h.guard.hostFault()
}

// RestoredAt returns when the latest restore of the cluster was found, or the zero time.
func (h *History) RestoredAt() time.Time {
	own, _ := h.ownEpoch() // without one there is no time to give
	return own.Began
}

// Problem says why this replica cannot vouch that its counts belong to the cluster's present history, or returns nil.
func (h *History) Problem() error {
	if err := h.guard.Loss(); err != nil {
		return err
	}
	if !h.contact.IsCurrent() {
		return h.guard.noContact()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.beatErr != nil {
		return fmt.Errorf("a restore of the cluster's etcd could go unnoticed: %w", h.beatErr)
	}
	return nil
}

// look compares the cluster with what this replica and the store remember of it, once.
func (h *History) look(ctx context.Context) error {
	if h.guard.hasChanged() {
		return nil
	}
	if !h.guard.hasVerdict() || !h.counts.Loaded() {
		h.looks.Trigger()
		return nil
	}
	h.looks.TriggerAfter(lookInterval)
	known := h.readEtcd(ctx)
	record, recorded, err := h.guard.readRecord(ctx)
	if err != nil {
		h.contact.Lose()
		return err
	}
	// A lost store says nothing about this cluster, and accepting it drops the counts.
	if h.guard.IsLost() {
		h.confirm()
		return nil
	}
	if beatIn(record) < known {
		h.suspect(fmt.Sprintf("ConfigMap %s/%s is older than one that Copse has seen", h.guard.Namespace, RecordName))
	}
	if h.signOfRestore() == "" && record != nil && (!h.contact.IsCurrent() || h.guard.hostFault() != nil) {
		return h.lookAfterBreak(ctx, record, known > 0)
	}
	if h.signOfRestore() != "" {
		return h.recount(ctx)
	}
	h.confirm()
	if record != nil && recorded.ID == h.guard.ownID() {
		h.offerBeat(record)
	}
	return nil
}

// readEtcd looks for a new epoch, and returns the highest beat that is known. If etcd does not answer, that is the one that this replica remembers.
func (h *History) readEtcd(ctx context.Context) (known uint64) {
	ctx, cancel := context.WithTimeout(ctx, epochReadTimeout)
	defer cancel()
	current, last, err := h.epochs.read(ctx)
	if err == nil && current.revision != h.own.revision {
		h.suspect("another replica detected the restore")
	}
	h.noteBeat(last.Count)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.beat
}

// lookAfterBreak is the first look of a process, or the first after the cluster was away. A snapshot from
// after the latest beat has that beat, so it searches for the other signs. hasBeaten is false until an epoch's first beat.
func (h *History) lookAfterBreak(ctx context.Context, record *corev1.ConfigMap, hasBeaten bool) error {
	if hasBeaten {
		if err := h.checkCompaction(ctx, record); err != nil {
			return err
		}
	}
	h.checkCounts(ctx)
	if h.signOfRestore() != "" {
		return h.recount(ctx)
	}

	isCacheAhead, err := h.checkCache(ctx, record)
	wasCacheAhead := h.guard.hostFault() != nil
	switch {
	case apierrors.IsConflict(err), err != nil && wasCacheAhead:
		return err
	case isCacheAhead && !wasCacheAhead:
		h.guard.setHostFault(errCacheAhead)
		klog.FromContext(ctx).Error(errCacheAhead, "The cluster's etcd was restored")
	case !isCacheAhead && wasCacheAhead:
		h.suspect("kube-apiserver's caches were newer than the cluster's etcd")
		return h.recount(ctx)
	}
	h.confirm() // a cluster that refuses the beat must not stop growth; Problem reports that
	return nil
}

var errCacheAhead = errors.New("changes to trees and writes under Strict quotas are stopped, because the cluster's etcd was restored " +
	"and kube-apiserver still serves its old caches. A cluster admin must restart every kube-apiserver; Copse then resumes by itself")

func (h *History) confirm() {
	h.contact.Confirm()
	h.guard.noteHostChecked()
}

func (h *History) suspect(sign string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sign == "" {
		h.sign = sign
	}
}

func (h *History) signOfRestore() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sign
}

var errRecounting = errors.New("the cluster's etcd may have been restored to an earlier state, so Copse is recounting every quota; try again shortly")

// recount stops this replica's admissions, ends the epoch, drops the counts, and has the process start again.
func (h *History) recount(ctx context.Context) error {
	if h.guard.hostFault() == nil {
		h.guard.setHostFault(errRecounting)
		h.contact.Confirm() // the requests that wait for it get the fault
		klog.FromContext(ctx).Info("The cluster's etcd may have been restored, so Copse is recounting every quota", "sign", h.signOfRestore())
	}
	// Another store has other keys, and the guard must record that before the process ends.
	err := h.guard.Confirm(ctx)
	if errors.Is(err, ErrChanged) {
		h.guard.setHostFault(err)
		return nil
	}
	if err == nil {
		err = h.beginNextEpoch(ctx)
	}
	if err != nil {
		h.guard.setHostFault(fmt.Errorf("the cluster's etcd may have been restored to an earlier state, and Copse cannot recount the quotas: %w", err))
		h.confirm() // the replica must be ready, or nothing could be deleted from a full store
		return err
	}
	h.guard.setHostFault(errRecounting)
	h.guard.restart()
	return nil
}

// beginNextEpoch takes the steps that are left. Any replica may take any step, also after a crash.
func (h *History) beginNextEpoch(ctx context.Context) error {
	for {
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		current, _, err := h.epochs.read(reading)
		cancel()
		switch {
		case err != nil:
		case current.HasOldCounts:
			err = h.forgetCounts(ctx, current)
			if err == nil {
				err = h.epochs.noteCountsDropped(ctx, current)
			}
		case current.revision == h.own.revision:
			err = h.epochs.end(ctx, current)
		default:
			return nil
		}
		if err != nil && !errors.Is(err, ErrChanged) { // that one says that another replica was first
			return err
		}
	}
}
