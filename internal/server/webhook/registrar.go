package webhook

import (
	"context"
	"sync"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/internal/server/certs"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const configurationName = objects.WebhookConfigurationName

type configuration = registrationv1.ValidatingWebhookConfiguration

// RegistrarConfig is what a registrar needs.
type RegistrarConfig struct {
	Host    kubernetes.Interface
	Watches *watches.Manager
	Forest  *forest.Forest
	Configs watches.Stored[*v1alpha1.HierarchyConfig]
	// Namespace is Copse's own, and User the name under which the cluster knows Copse.
	Namespace, User string
	// ConfirmQuotas returns an error unless this replica knows every quota that is in force. No webhook is removed without that.
	ConfirmQuotas func(context.Context) error
	// VerdictChanged is called with the types for which Verdict may give other answers.
	VerdictChanged func(sets.Set[schema.GroupResource])
	// ListsVerdictChanged, if set, is called when ListsVerdict has another answer.
	ListsVerdictChanged func()
}

// Registrar keeps the webhook configuration as narrow as the quotas allow, and
// finds out when kube-apiserver has begun to follow it.
type Registrar struct {
	RegistrarConfig
	stored     *watches.Cache[configuration]
	apiService *watches.Cache[certs.APIService]
	writing    *work.Single
	guarding   *work.Single
	probing    *work.Single
	probePause time.Duration // only the probing job uses it
	contests   contests

	checkingLists *work.Single
	lists         listsState

	mu      sync.Mutex           // guards the rest
	wanted  sets.Set[quota.Need] // nil until Cover
	live    sets.Set[quota.Need] // those that kube-apiserver is known to cover; nil until probe first sets it
	missing string               // why the other wanted needs are not covered
	failure error                // of this replica's last write of the configuration
	// alterations has the needs whose webhooks someone else has changed. The map is replaced, and never changed.
	alterations map[quota.Need]alteration
}

// NewRegistrar returns a registrar, and starts its watches.
func NewRegistrar(config RegistrarConfig) *Registrar {
	r := &Registrar{RegistrarConfig: config}
	r.writing = work.NewSingle("webhook_configuration", 0, r.write)
	r.probing = work.NewSingle("webhook_probe", 0, r.probe)
	r.guarding = work.NewSingle("admission_policies", 0, r.writePolicies)
	r.checkingLists = work.NewSingle("allow_list_policies", 0, r.checkLists)
	r.lists.verdict = policiesPending
	policiesChanged := func() {
		r.guarding.Trigger()
		r.checkingLists.Trigger()
	}
	r.apiService = certs.Watch(r.Watches, func() {
		r.trigger()
		policiesChanged()
	})
	for _, resource := range []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"} {
		watches.Notify(r.Watches, watches.Target{GroupResource: registrationv1.Resource(resource)}, policiesChanged)
	}
	r.stored = watches.NewCache(func(objects.Key, *configuration, *configuration) { r.trigger() }, r.trigger)
	target := watches.Target{GroupResource: registrationv1.Resource("validatingwebhookconfigurations"), Name: configurationName}
	watches.Subscribe(r.Watches, target, watches.FromObject(func(_ objects.Type, object *unstructured.Unstructured) *configuration {
		typed := &configuration{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
			utilruntime.HandleError(err) // what could not be read differs, so it is written again
		}
		return typed
	}), r.stored)
	return r
}

// Run checks which needs kube-apiserver covers, by sending probes, and whether allow-lists are enforced, until ctx ends.
func (r *Registrar) Run(ctx context.Context) { work.Together(ctx, r.probing.Run, r.checkingLists.Run) }

// Lead writes the configuration and the admission policies until ctx ends.
func (r *Registrar) Lead(ctx context.Context) {
	work.Together(ctx, r.writing.Run, r.guarding.Run)
	r.setFailure(nil)
	r.contests.forget()
}

func (r *Registrar) trigger() {
	r.writing.Trigger()
	r.probing.Trigger()
}

// ConfigChanged handles the write or deletion of the HierarchyConfig. Call it once the forest has the new rules.
func (r *Registrar) ConfigChanged(objects.Key) { r.writing.Trigger() }

// TypesChanged says that a limited type may have been installed, or may have another version.
func (r *Registrar) TypesChanged() { r.trigger() }

// Cover sets the writes that must reach Copse.
func (r *Registrar) Cover(needs sets.Set[quota.Need]) {
	r.mu.Lock()
	r.wanted = needs
	if r.live != nil {
		r.live = r.live.Intersection(needs)
	}
	r.mu.Unlock()
	r.trigger()
}

// Verdict says whether the writes of these needs reach Copse from the subtree of top. known is false just after the process starts.
func (r *Registrar) Verdict(top string, needs ...quota.Need) (verdict conditions.Verdict, known bool) {
	if gap := r.gapIn(top, needs); gap != "" {
		return conditions.Stalled("WebhookAltered", "the limits are not enforced everywhere, because something else has changed Copse's webhooks: "+
			gap+"; have a cluster admin run kubectl copse doctor"), true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live.HasAll(needs...) {
		return conditions.Ready("Enforced", "admission enforces the limits"), true
	}
	if r.failure != nil {
		return conditions.Stalled("WriteFailed", "the limits are not enforced: "+r.failure.Error()), true
	}
	return conditions.Reconciling("WebhookPending", "kube-apiserver does not yet send this subtree's writes to Copse"+r.missing), r.live != nil
}

func (r *Registrar) needs() (wanted, live sets.Set[quota.Need]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wanted, r.live
}

func (r *Registrar) setFailure(err error) {
	r.mu.Lock()
	hadFailed, pending := r.failure != nil, r.wanted.Difference(r.live)
	r.failure = err
	r.mu.Unlock()
	if hadFailed || err != nil {
		r.VerdictChanged(resourcesOf(pending))
	}
}

func resourcesOf(needs sets.Set[quota.Need]) sets.Set[schema.GroupResource] {
	resources := sets.New[schema.GroupResource]()
	for need := range needs {
		resources.Insert(need.Resource)
	}
	return resources
}
