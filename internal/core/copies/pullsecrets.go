package copies

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// DefaultAccount is the ServiceAccount of the pods that name none.
	DefaultAccount = "default"
	// ReasonBadPullSecret reports an annotation propagate.copse.dev/default-pull-secret that can have no effect.
	ReasonBadPullSecret = "BadPullSecret"

	whyNoPullSecret = "its annotation " + v1alpha1.DefaultPullSecretAnnotation + " has no effect, because it is not a Secret of the type " +
		string(corev1.SecretTypeDockerConfigJson) + " or " + string(corev1.SecretTypeDockercfg) + "; make it with kubectl create secret docker-registry, or remove the annotation"
)

func isRegistrySecret(resource schema.GroupResource, item *unstructured.Unstructured) bool {
	if resource != Secrets {
		return false
	}
	secretType := corev1.SecretType(text(item.Object, "type"))
	return secretType == corev1.SecretTypeDockerConfigJson || secretType == corev1.SecretTypeDockercfg
}

// IsPullSecret reports whether an object is a registry Secret that asks to be added to the ServiceAccount default.
func (o *Object) IsPullSecret() bool { return o.Reach.asPullSecret && o.isRegistrySecret }

// Account is what Copse keeps of a namespace's ServiceAccount default.
type Account struct {
	ResourceVersion string
	// Size is about how many bytes the account takes.
	Size int64
	// entries are the names in imagePullSecrets, and added are those that Copse has recorded as its own.
	entries, added []string
	isLabelled     bool
	// isNewer says that a later release has written the record, so this one leaves the account alone.
	isNewer bool
}

// AccountOf reduces a ServiceAccount to what Copse keeps of it.
func AccountOf(_ objects.Type, item *unstructured.Unstructured) *Account {
	data, err := json.Marshal(item.Object)
	utilruntime.Must(err) // it was decoded from JSON
	account := &Account{ResourceVersion: item.GetResourceVersion(), Size: int64(len(data))}
	for _, entry := range objects.Entries(item.Object, "imagePullSecrets") {
		account.entries = append(account.entries, text(entry, "name"))
	}
	account.added, account.isNewer = objects.AddedPullSecrets(item.GetAnnotations())
	_, account.isLabelled = item.GetLabels()[objects.AddedPullSecretsKey]
	return account
}

// HasSamePullSecrets reports whether two versions of an account call for the same write. Either may be nil.
func (a *Account) HasSamePullSecrets(other *Account) bool {
	if a == nil || other == nil {
		return a == other
	}
	return slices.Equal(a.entries, other.entries) && slices.Equal(a.added, other.added) && a.isLabelled == other.isLabelled && a.isNewer == other.isNewer
}

// with returns the account with the due pull secrets added, and without those that Copse added
// and that are neither due nor kept. An entry that was there already stays the tenant's.
func (a *Account) with(due, kept sets.Set[string]) *Account {
	next, wasAdded, added := &Account{}, sets.New(a.added...), sets.New[string]()
	for _, name := range a.entries {
		switch {
		case !wasAdded.Has(name):
			next.entries = append(next.entries, name)
		case due.Has(name) || kept.Has(name):
			next.entries = append(next.entries, name)
			added.Insert(name)
		}
	}
	missing := sets.List(due.Difference(sets.New(a.entries...)))
	next.entries = append(next.entries, missing...)
	next.added = sets.List(added.Insert(missing...))
	next.isLabelled = len(next.added) > 0
	return next
}

// patchTo returns the merge patch that turns this very version of the account into next.
func (a *Account) patchTo(next *Account) []byte {
	var label, record *string
	if next.isLabelled {
		label, record = new("true"), new(objects.EncodeAddedPullSecrets(next.added))
	}
	var entries []corev1.LocalObjectReference
	for _, name := range next.entries {
		entries = append(entries, corev1.LocalObjectReference{Name: name})
	}
	patch, err := json.Marshal(map[string]any{"imagePullSecrets": entries, "metadata": map[string]any{
		"resourceVersion": a.ResourceVersion,
		"labels":          map[string]*string{objects.AddedPullSecretsKey: label},
		"annotations":     map[string]*string{objects.AddedPullSecretsKey: record},
	}})
	utilruntime.Must(err) // it holds only strings
	return patch
}

// AccountChange says what a namespace's ServiceAccount default lacks. It has no Patch if that is nothing, or if the account cannot be written yet.
type AccountChange struct {
	// Patch is the merge patch to send, and Size the bytes that kube-apiserver then stores.
	Patch []byte
	Size  int64
	// Source is a pull secret that is due, to report a failure on. It is nil if none is.
	Source *corev1.ObjectReference
	// waitsFor completes "waiting for" while the account is not as it should be.
	waitsFor string
	// missingLevels has the level in the path of each pull secret's source that the account has yet to get.
	missingLevels []int
}

// IsPending reports whether a pod that started now could get the wrong pull secrets, and that is about to change.
func (c AccountChange) IsPending() bool { return c.waitsFor != "" }

// pullSecretsDue returns the source of each pull secret that is in force in the namespace, by name, and the names of the Secrets that are ignored.
func (p *plan) pullSecretsDue(h PathObjects) (due map[string]corev1.ObjectReference, ignored sets.Set[string]) {
	due, ignored = map[string]corev1.ObjectReference{}, sets.New[string]()
	own := h.For(p.path)
	for name, held := range h.Own() {
		switch {
		case held.IsCopy && h.ignores(p.path, held), !held.IsCopy && p.position.InTree && own.Policy.Mode == v1alpha1.ModeIgnore:
			ignored.Insert(name)
		case p.position.InTree && held.IsPullSecret() && own.considers(held):
			due[name] = ReferenceTo(h.State.Type, p.position.Namespace.Name, name, held)
		}
	}
	for name, wanted := range p.sources[Secrets] {
		if !wanted.mayReplace(h.Own()[name]) {
			continue
		}
		delete(due, name)
		ignored.Delete(name)
		if wanted.IsPullSecret() {
			due[name] = ReferenceTo(h.State.Type, wanted.from, name, wanted.Object)
		}
	}
	return due, ignored
}

// AddAccount sets the plan's Account. account is nil if the namespace has none yet, and watch is the state of the watch that it came from.
func (p *plan) AddAccount(byType []PathObjects, account *Account, watch objects.WatchState) {
	if _, isRead := p.sources[Secrets]; !isRead {
		return
	}
	due, ignored := p.pullSecretsDue(OfType(byType, Secrets))
	names := slices.Sorted(maps.Keys(due))
	if len(names) > 0 {
		p.Account.Source = new(due[names[0]])
	}
	switch {
	case len(names) == 0 && (account == nil || watch.Problem != nil || account.isNewer):
	case watch.Problem != nil:
		p.Warnings = append(p.Warnings, Warning{*p.Account.Source, watch.Problem.Reason,
			fmt.Sprintf("the pull secret %q is not added to the ServiceAccount default: %s", names[0], watch.Problem.Message)})
	case account == nil:
		p.Account.waitsFor = fmt.Sprintf("the ServiceAccount default, to add the pull secret %q to it", names[0])
		p.Account.missingLevels = p.levelsMissing(due, nil)
	case account.isNewer:
		p.Warnings = append(p.Warnings, Warning{*p.Account.Source, ReasonBadPullSecret, fmt.Sprintf(
			"the ServiceAccount default in %s is left alone, because a later release of Copse wrote its annotation %s; upgrade Copse, or remove that annotation",
			p.position.Namespace.Name, objects.AddedPullSecretsKey)})
	default:
		next := account.with(sets.KeySet(due), ignored)
		if !account.HasSamePullSecrets(next) {
			p.Account.Patch = account.patchTo(next)
			p.Account.Size = account.Size + int64(len(p.Account.Patch))
			p.Account.waitsFor = "the pull secrets of the ServiceAccount default"
			p.Account.missingLevels = p.levelsMissing(due, account.entries)
		}
	}
}

// levelsMissing returns the level of each due pull secret that is not among an account's entries.
func (p *plan) levelsMissing(due map[string]corev1.ObjectReference, entries []string) []int {
	var levels []int
	for name := range sets.KeySet(due).Delete(entries...) {
		levels = append(levels, slices.Index(p.path, due[name].Namespace))
	}
	return levels
}

// HoldWorkloads keeps copied workloads out of a joining namespace for now, and with them the RoleBindings that must follow them.
// A pod gets its account's pull secrets only when it is created.
//
// A tenant must not be able to keep an ancestor's copies out this way. So a step waits only for the pull secrets from its own level
// or above. And nothing waits once the patch has failed in a namespace that has a RoleBinding, whose users may have made it fail.
func (p *plan) HoldWorkloads(hasPatchFailed bool) {
	isInUse := p.Access.lowestJoined >= 0
	if len(p.Account.missingLevels) == 0 || hasPatchFailed && isInUse {
		return
	}
	highest := slices.Min(p.Account.missingLevels)
	waits := func(s Step) bool { return s.level >= highest && p.Access.MayWait(s) }
	if slices.ContainsFunc(p.Steps, func(s Step) bool { return s.phase() == phaseWorkloads && waits(s) }) {
		p.Steps = slices.DeleteFunc(p.Steps, waits)
	}
}
