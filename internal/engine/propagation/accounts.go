package propagation

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
)

// This file keeps the pull secrets of each namespace's ServiceAccount default.

// watchedAccounts is the running watch on the ServiceAccounts named default.
type watchedAccounts struct {
	cache *watches.Cache[copies.Account]
	stop  func()
}

// typeChanged is called when a type's watch has listed, failed or been stopped.
func (e *Engine) typeChanged(resource schema.GroupResource) {
	if resource == copies.Secrets {
		e.followingAccounts.Trigger()
	}
}

// followAccounts starts the watch on accounts once it is needed. It then runs for as long as Secrets are watched: so a
// tenant cannot keep the cluster listing by switching an annotation, and no write of Copse's lands after the watch has ended.
func (e *Engine) followAccounts(ctx context.Context) error {
	e.mu.RLock()
	secrets, isWatched := e.types[copies.Secrets]
	e.mu.RUnlock()
	running := e.accounts.Load()
	if !isWatched && running != nil {
		e.accounts.Store(nil)
		running.stop()
	}
	if !isWatched || running != nil {
		return nil
	}
	if state := secrets.cache.State(); !state.Listed || state.Problem != nil {
		return nil
	}
	isNeeded, err := e.needsAccounts(ctx, secrets.cache)
	if !isNeeded {
		return err
	}
	started := &watchedAccounts{cache: watches.NewCache(e.accountChanged, e.enqueueAll)}
	e.accounts.Store(started) // before the watch's first event asks for it
	started.stop = e.watchAccounts(started.cache)
	return nil
}

// needsAccounts reports whether some Secret asks to be a pull secret, or an account has one whose source may have gone while Copse was down.
func (e *Engine) needsAccounts(ctx context.Context, secrets *watches.Cache[copies.Object]) (bool, error) {
	isAsked := false
	secrets.Each(func(_ objects.Key, secret *copies.Object) { isAsked = isAsked || secret.IsPullSecret() })
	if isAsked {
		return true, nil
	}
	labelled, err := e.Host.Resource(copies.ServiceAccounts.WithVersion("v1")).List(ctx, metav1.ListOptions{
		LabelSelector: objects.AddedPullSecretsKey, FieldSelector: "metadata.name=" + copies.DefaultAccount, Limit: 1,
	})
	if err != nil {
		return false, fmt.Errorf("looking for ServiceAccounts to which Copse has added a pull secret: %w", err)
	}
	return len(labelled.Items) > 0, nil
}

func (e *Engine) accountChanged(key objects.Key, before, after *copies.Account) {
	if !before.HasSamePullSecrets(after) {
		e.enqueue(e.viewing.delay(e.Forest.Path(key.Namespace)), key.Namespace)
	}
}

// accountIn returns a namespace's ServiceAccount default, or nil if none is known, and the state of the watch.
func (e *Engine) accountIn(namespace string) (*copies.Account, objects.WatchState) {
	running := e.accounts.Load()
	if running == nil {
		return nil, objects.WatchState{}
	}
	return running.cache.Get(objects.Key{Namespace: namespace, Name: copies.DefaultAccount}), running.cache.State()
}

// writeAccount brings the pull secrets of the turn's namespace up to date. A tenant can make its
// account large, and kube-apiserver stores all of it again, so such a write is paced like a large copy.
func (e *Engine) writeAccount(ctx context.Context, t *turn, change copies.AccountChange) error {
	if change.Patch == nil {
		return nil
	}
	s := copies.Step{Type: objects.Type{GroupVersionResource: copies.ServiceAccounts.WithVersion("v1")}, Name: copies.DefaultAccount, Source: &copies.Object{Size: change.Size}}
	refund := func() {}
	if change.Size > copies.LargeCopy {
		var isPaid bool
		charge := copies.Charge{Payer: t.tenant, IsLarge: true}
		refund, isPaid = e.pacer.take(t.namespace, t.tenant, charge, s)
		if !isPaid {
			t.pass.paced[charge] = append(t.pass.paced[charge], pacedCopy{nameOf(s), change.Size})
			return nil
		}
	}
	t.spend(writeCost + writeCost*change.Size/copies.LargeCopy)
	t.giveWay()
	client := e.Host.Resource(s.Type.GroupVersionResource).Namespace(t.namespace)
	_, err := client.Patch(ctx, s.Name, types.MergePatchType, change.Patch, metav1.PatchOptions{FieldManager: copies.FieldManager})
	if err == nil {
		return nil
	}
	refund()
	err = fmt.Errorf("writing the pull secrets of the ServiceAccount default in %s: %w", t.namespace, err)
	if access.IsDenied(err) {
		return fmt.Errorf("%w; if Copse lacks the permission, %s", err, objects.GrantAdvice(copies.ServiceAccounts, "patch"))
	}
	return err
}

// recordAccount adds the error of writeAccount to the outcome, with a Warning on the pull secret's source.
func (o *outcome) recordAccount(change copies.AccountChange, err error) {
	o.note(err)
	if err != nil && !isBehind(err) && change.Source != nil {
		o.warnings = append(o.warnings, copies.Warning{About: *change.Source, Reason: "WriteFailed", Message: err.Error()})
	}
}
