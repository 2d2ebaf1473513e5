package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"copse.dev/copse/internal/core/objects"
)

// This file has the signs by which History knows a restore of the cluster's etcd.

const (
	// beatAnnotation, on the ConfigMap, holds the cluster's beat.
	beatAnnotation = "copse.dev/beat"
	// idleBeatInterval is the time between beats while the ledger does not change. While it does, each look is followed by one.
	idleBeatInterval = 5 * time.Second
	// auditInterval is how often the counts' revisions are compared with the cluster's, if there has been no break.
	auditInterval = 30 * time.Second
	// auditTimeout bounds that comparison, which requests may be waiting for.
	auditTimeout = 2 * time.Second
)

// beatIn returns the beat of a ConfigMap, which may be nil. One that is missing or damaged is zero.
func beatIn(record *corev1.ConfigMap) uint64 {
	var last beat
	if record == nil || json.Unmarshal([]byte(record.Annotations[beatAnnotation]), &last) != nil {
		return 0
	}
	return last.Count
}

// noteBeat remembers a beat, if it is new to this replica.
func (h *History) noteBeat(count uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if count > h.beat {
		h.beat, h.beatAt, h.beatErr = count, time.Now(), nil
	}
}

// offerBeat passes a ConfigMap that shows no restore to the job that beats. A slow write must not delay the next look.
func (h *History) offerBeat(record *corev1.ConfigMap) {
	h.noteBeat(beatIn(record))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checked = record
	h.beats.Trigger()
}

// keepBeating writes a beat if one is due, and now and then checks the counts.
func (h *History) keepBeating(ctx context.Context) error {
	h.mu.Lock()
	record, age := h.checked, time.Since(h.beatAt)
	h.checked = nil
	h.mu.Unlock()
	if record == nil {
		return nil
	}
	if time.Since(h.lastAudit) > auditInterval {
		h.lastAudit = time.Now()
		h.checkCounts(ctx)
	}
	// A beat that this replica has only just met is another replica's, and one at a time is enough.
	ledger := h.counts.Revision()
	isDue := age > idleBeatInterval || ledger != h.ledgerAtBeat && age > lookInterval/2
	if !isDue || h.signOfRestore() != "" {
		return nil
	}
	if _, err := h.writeBeat(ctx, record); err != nil {
		return err
	}
	h.ledgerAtBeat = ledger
	return nil
}

// writeBeat raises the beat of a ConfigMap in which a look has found no sign, and returns the revision of that write. The
// write fails if the ConfigMap has changed since. So a restored cluster's beat cannot catch up before some replica has seen it.
func (h *History) writeBeat(ctx context.Context, record *corev1.ConfigMap) (revision uint64, err error) {
	next := beat{Version: formatVersion, Count: beatIn(record) + 1}
	metav1.SetMetaDataAnnotation(&record.ObjectMeta, beatAnnotation, encode(next))
	writing, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	written, err := h.guard.records.Update(writing, record, metav1.UpdateOptions{})
	if err != nil {
		err = fmt.Errorf("writing ConfigMap %s/%s: %w", h.guard.Namespace, RecordName, err)
		h.mu.Lock()
		defer h.mu.Unlock()
		if !apierrors.IsConflict(err) {
			h.beatErr = err
		}
		return 0, err
	}
	h.noteBeat(next.Count)
	recording, cancel := context.WithTimeout(ctx, epochReadTimeout)
	defer cancel()
	_ = h.epochs.recordBeat(recording, *h.own, next) // Space reports an etcd that takes no writes, and its ledger stands still too
	return objects.Revision(written.ResourceVersion), nil
}

// checkCompaction looks for a restore with a bumped revision, which marks all before it as compacted. Otherwise kube-apiserver
// keeps five minutes of history. So a longer break may look like a restore too, which costs only a restart.
func (h *History) checkCompaction(ctx context.Context, record *corev1.ConfigMap) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, err := h.guard.records.List(ctx, metav1.ListOptions{Limit: 1, ResourceVersion: record.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	switch {
	case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
		h.suspect("the cluster's history since Copse's latest write has been compacted")
	case err != nil && !apierrors.IsForbidden(err):
		return fmt.Errorf("listing the ConfigMaps in %s: %w", h.guard.Namespace, err)
	}
	return nil
}

// checkCounts looks for a count from a revision that the cluster has not reached. It asks for each type, since types may
// be in different etcds. It leaves out those that are not built in: another API server's revisions need not rise.
func (h *History) checkCounts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	var checks sync.WaitGroup
	defer checks.Wait()
	for name, counted := range h.counts.HostRevisions() {
		resource := schema.ParseGroupResource(name)
		if counted == 0 || !scheme.Scheme.IsGroupRegistered(resource.Group) {
			continue
		}
		checks.Go(func() {
			// A type that cannot be listed cannot be counted either, and its watch reports that.
			if now, err := h.cluster.Revision(ctx, resource); err == nil && now > 0 && now < counted {
				h.suspect(fmt.Sprintf("%s were counted at revision %d, and are now at %d", name, counted, now))
			}
		})
	}
}

// checkCache writes a beat, and reports whether a list from before it had a later revision. That is so if etcd
// was restored with no bump under a kube-apiserver that kept running, whose lists and watches are then all wrong.
func (h *History) checkCache(ctx context.Context, record *corev1.ConfigMap) (isAhead bool, err error) {
	listing, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	listed, listErr := h.guard.records.List(listing, metav1.ListOptions{Limit: 1})
	written, err := h.writeBeat(ctx, record)
	if err != nil {
		return false, err
	}
	if listErr != nil {
		return false, fmt.Errorf("listing the ConfigMaps in %s: %w", h.guard.Namespace, listErr)
	}
	return objects.Revision(listed.ResourceVersion) > written, nil
}
