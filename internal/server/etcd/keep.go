package etcd

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/klog/v2"
)

// ledgerMarkInterval is how often the ledger's writes raise the mark. Losing writes in between goes unnoticed, but usage is recounted anyway.
const ledgerMarkInterval = 30 * time.Second

// reconcile compares the stamps once. It then creates the ConfigMap, raises the mark, goes on accepting the store, or signals a change.
func (g *Guard) reconcile(ctx context.Context) error {
	if g.hasChanged() {
		return nil
	}
	g.job.TriggerAfter(checkInterval)
	now, err := g.readStamps(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, confirmationLife)
	defer cancel()
	if now.record == nil && (!g.hasVerdict() || g.storeLoss() == nil && !g.differs(now)) {
		return g.createRecord(ctx, now.found)
	}
	g.setVerdict(ctx, now)
	switch {
	case g.differs(now) || now.record == nil:
		return g.signalChange(ctx, now)
	case g.storeLoss() != nil:
		return g.accept(ctx, now)
	}
	return g.mark(ctx, now)
}

func (g *Guard) createRecord(ctx context.Context, found stamp) error {
	_, err := g.records.Create(ctx, &corev1.ConfigMap{
		// The ConfigMap is left out of backups: it would stop the Copse of any other cluster that it was restored to.
		ObjectMeta: metav1.ObjectMeta{Name: RecordName, Labels: map[string]string{"velero.io/exclude-from-backup": "true"}}, Data: found.data(),
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating ConfigMap %s/%s: %w", g.Namespace, RecordName, err)
	}
	g.job.TriggerAfter(0)
	return nil
}

func (g *Guard) writeRecord(ctx context.Context, record *corev1.ConfigMap, next stamp) error {
	record.Data = next.data()
	if _, err := g.records.Update(ctx, record, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("writing ConfigMap %s/%s: %w", g.Namespace, RecordName, err)
	}
	return nil
}

func (g *Guard) signalChange(ctx context.Context, now stamps) error {
	// If only this process saw the store set back, by too little for the mark to show, it clears the record's ID so that the
	// next process knows too. That does not apply to a store that was accepted while this replica was away.
	wasAccepted := now.found.ID != g.id && now.found.Accepted != ""
	if g.storeLoss() == nil && now.record != nil && lossOf(now.found, now.recorded) == "" && !wasAccepted {
		if err := g.writeRecord(ctx, now.record, stamp{ID: noStore}); err != nil {
			return err
		}
	}
	klog.FromContext(ctx).Info("Copse's etcd was replaced, restored or recovered, so this replica is restarting", "id", now.found.ID, "recorded", now.recorded.ID)
	g.restart()
	return nil
}

func (g *Guard) mark(ctx context.Context, now stamps) error {
	g.mu.Lock()
	edited := g.edited
	g.mu.Unlock()
	if edited > now.stampedAt || g.Ledger.Revision() > now.stampedAt && time.Since(g.lastMark) > ledgerMarkInterval {
		now.found.Mark++
		written, err := g.Etcd.Txn(ctx).If(g.isAt(now.stampedAt)).Then(g.put(now.found)).Commit()
		if err != nil {
			return fmt.Errorf("raising the change counter in Copse's etcd: %w", err)
		}
		g.lastMark = time.Now()
		if !written.Succeeded {
			return nil // another replica has raised it
		}
	}
	if now.found.Mark > now.recorded.Mark {
		return g.writeRecord(ctx, now.record, now.found)
	}
	return nil
}

// accept takes the next step towards making this the cluster's store, if an admin
// has asked for that. Any replica may take any step, also after a crash.
func (g *Guard) accept(ctx context.Context, now stamps) error {
	token := now.record.Annotations[AcceptAnnotation]
	switch {
	case token == now.found.token():
		if err := g.Ledger.Reset(ctx, g.isAt(now.stampedAt)); err != nil {
			return err
		}
		accepted := stamp{ID: string(uuid.NewUUID()), Accepted: token}
		if _, err := g.Etcd.Txn(ctx).If(g.isAt(now.stampedAt)).Then(g.put(accepted), g.putAcceptance(time.Now())).Commit(); err != nil {
			return fmt.Errorf("giving Copse's etcd its new identity: %w", err)
		}
	case token == "" || token != now.found.Accepted:
		g.vacantSince = time.Time{}
		return nil
	case now.recorded.ID != noStore:
		g.vacantSince = time.Time{}
		if err := g.writeRecord(ctx, now.record, stamp{ID: noStore}); err != nil {
			return err
		}
	case g.vacantSince.IsZero():
		g.vacantSince = time.Now()
	// A replica on the former store may go on admitting for confirmationLife.
	case time.Since(g.vacantSince) < confirmationLife:
		g.job.TriggerAfter(confirmationLife - time.Since(g.vacantSince))
		return nil
	default:
		delete(now.record.Annotations, AcceptAnnotation)
		if err := g.writeRecord(ctx, now.record, now.found); err != nil {
			return err
		}
	}
	g.job.TriggerAfter(0)
	return nil
}
