// Package server puts copse-apiserver together.
package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	admissionchain "k8s.io/apiserver/pkg/admission"
	mutatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/discovery"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/cluster/caps"
	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/metrics"
	"copse.dev/copse/internal/server/admission"
	"copse.dev/copse/internal/server/certs"
	"copse.dev/copse/internal/server/etcd"
	"copse.dev/copse/internal/server/policies"
	"copse.dev/copse/internal/server/traffic"
	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/pkg/registry"
)

// ErrRestart is what Run returns when the program must be started again.
var ErrRestart = etcd.ErrChanged

// Run serves until ctx ends, and then lets the requests in flight finish.
func Run(ctx context.Context, o *Options) error {
	if err := o.validate(); err != nil {
		return err
	}
	// Admission needs the watches and the ledger until the last request is answered.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()
	go tuneCollector(background)
	inventory, err := connectInventory(background, o.inventoryKubeconfig)
	if err != nil {
		return err
	}
	engines := &engines{remoteInventory: inventory} // no event arrives before engines.run
	var usage *caps.Usage
	h, err := connect(background, o.generic.CoreAPI.CoreAPIKubeconfigPath, o.namespace, func(change forest.Change) {
		usage.ForestChanged(change)
		engines.forestChanged(change)
	})
	if err != nil {
		return err
	}
	usage = caps.NewUsage(o.caps, h.forest)
	hostname, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("naming this replica: %w", err)
	}

	isEmbedded := o.usesEmbeddedEtcd() // openStore fills in the embedded etcd's address
	store, closeStore, err := o.openStore(ctx, h, engines.recordChanged)
	if err != nil {
		return err
	}
	defer closeStore()

	var loops sync.WaitGroup
	defer loops.Wait()
	defer stopBackground()
	if o.generic.SecureServing.ServerCert.CertKey.CertFile == "" {
		certificate, err := certs.NewCertificate(ctx, h.typed.CoreV1(), h.dynamic, h.watches, o.namespace)
		if err != nil {
			return err
		}
		o.generic.SecureServing.ServerCert.GeneratedCert = certificate
		loops.Go(func() { certificate.Run(background) })
	}

	config, err := o.genericConfig(ctx, h, usage)
	if err != nil {
		return err
	}
	if isEmbedded { // the next process cannot start until this one has ended
		config.SecureServing.Listener = traffic.CloseOnceDrained(config.SecureServing.Listener, config.DrainedNotify())
	}
	if err := engines.build(o, h, config.LoopbackClientConfig, store); err != nil {
		return err
	}
	engines.applyCaps(usage)
	metrics.Register(append(engines.gauges(config.SecureServing.Cert), capGauges(usage, o.caps)...)...)
	legacyregistry.RawMustRegister(caps.Refusals)
	identity := fmt.Sprintf("%s:%d", hostname, o.generic.SecureServing.BindPort)
	config.AddReadyzChecks(forestCheck(h.forest, h.typed.CoordinationV1().Leases(o.namespace), identity))
	server, err := o.newServer(config, h, engines, usage)
	if err != nil {
		return err
	}
	server.AddPostStartHookOrDie("copse-engines", func(genericapiserver.PostStartHookContext) error {
		klog.FromContext(ctx).Info("Copse is starting its engines", "identity", identity)
		loops.Go(func() { engines.run(background, o.namespace, identity) })
		return nil
	})
	serving, stopServing := until(ctx, engines.store.Guard.Changed())
	defer stopServing()
	if err := server.PrepareRun().RunWithContext(serving); ctx.Err() != nil || serving.Err() == nil {
		return err
	}
	return ErrRestart
}

func (o *Options) genericConfig(ctx context.Context, h *host, usage *caps.Usage) (*genericapiserver.RecommendedConfig, error) {
	o.shareKubeconfig()
	// The library watches this type, which clusters before 1.36 lack, and would never become ready.
	hasPolicies, err := h.serves(ctx, registrationv1.SchemeGroupVersion.WithResource("mutatingadmissionpolicies"))
	if err != nil {
		return nil, err
	}
	if !hasPolicies {
		o.generic.Admission.DefaultOffPlugins.Insert(mutatingpolicy.PluginName)
	}
	policies.Configure(o.generic, discovery.NewDiscoveryClient(h.typed.Discovery().RESTClient()), h.dynamic)
	if err := errors.Join(o.generic.Validate()...); err != nil {
		return nil, err
	}

	_, codecs := registry.NewCodecs()
	config := genericapiserver.NewRecommendedConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.ShutdownDelayDuration = o.shutdownDelay
	config.ShutdownWatchTerminationGracePeriod = 2 * time.Second

	configureOpenAPI(&config.Config)
	if err := o.generic.ApplyTo(config); err != nil {
		return nil, fmt.Errorf("configuring the API server: %w", err)
	}
	if err := config.SharedInformerFactory.Core().V1().Namespaces().Informer().SetTransform(dropManagedFields); err != nil {
		return nil, fmt.Errorf("configuring the watch of namespaces: %w", err)
	}
	config.AdmissionControl = admissionchain.NewChainHandler(config.AdmissionControl, &admission.Plugin{
		Rights:        h.rights,
		Types:         h.watches,
		TreeNamespace: h.treeNamespace,
		Forest:        h.forest,
		Caps:          usage,
		Excluded:      o.excluded(),
	})
	return config, nil
}

func (o *Options) newServer(config *genericapiserver.RecommendedConfig, h *host, engines *engines, usage *caps.Usage) (*genericapiserver.GenericAPIServer, error) {
	config.AddReadyzChecks(engines.inputs.checks()...)
	counted := admission.Counted{Charge: engines.quota.AdmitStored, AdmitSpec: engines.quota.AdmitSpec, StoreLoss: engines.store.Guard.Loss}
	config.AdmissionControl = admissionchain.NewChainHandler(config.AdmissionControl, counted)
	proxy := rememberProxy(config.Authentication.RequestHeaderConfig, config.Authentication.Authenticator)
	config.Authentication.Authenticator = proxy
	config.BuildHandlerChainFunc = func(api http.Handler, config *genericapiserver.Config) http.Handler {
		reviews := webhook.Handler{Quota: sparingExpiry{engines.quota}, Membership: engines.membership, Objects: reader{host: h.dynamic}, Store: engines.store.Guard, OwnUser: h.user}
		api = engines.guardedByStore(withTextChecks(api, config.MaxRequestBodyBytes))
		api = traffic.NewLimiter(usage, o.caps.TreeWatches, config.MaxRequestBodyBytes).Wrap(api)
		// Reviews are served like any request, without being a resource in discovery.
		api = cutShortBy(engines.store.Guard.Changed(), divert(isReview, reviews, api))
		chain := genericapiserver.DefaultBuildHandlerChain(api, config)
		chain = traffic.CloseSlowReaders(onceProxyIsTrusted(chain, config.Authentication.RequestHeaderConfig))
		isForwardedReview := func(r *http.Request) bool { return isReview(r) && proxy.isFromProxy(r) }
		return divert(isForwardedReview, withForwardedFilters(api, config), chain)
	}
	server, err := config.Complete().New("copse-apiserver", genericapiserver.NewEmptyDelegate())
	if err != nil {
		return nil, fmt.Errorf("making the API server: %w", err)
	}
	group, err := registry.NewAPIGroup(registry.Backends{
		Etcd: config.RESTOptionsGetter, Views: engines.views, Members: engines.membership, Budgets: engines.quota, Checks: engines.readiness,
		Usage: usage, StoreLoss: engines.store.Guard.Loss, TreeNamespace: h.treeNamespace,
	})
	if err != nil {
		return nil, fmt.Errorf("setting up storage: %w", err)
	}
	group.NegotiatedSerializer = checkingQuantities{group.NegotiatedSerializer, group.Scheme}
	if err := server.InstallAPIGroup(group); err != nil {
		return nil, fmt.Errorf("installing the API group: %w", err)
	}
	return server, nil
}
