package server

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"copse.dev/copse/internal/cluster/caps"
	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/engine/binding"
	"copse.dev/copse/internal/engine/propagation"
	"copse.dev/copse/internal/server/traffic"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/registry"
)

const defaultNamespace = "copse-system"

// Options are the server's flags.
type Options struct {
	generic *genericoptions.RecommendedOptions

	dataDir             string
	namespace           string
	inventory           binding.Inventory
	inventoryNamespace  string
	inventoryKubeconfig string
	excludeResources    []string
	shutdownDelay       time.Duration
	space               spaceOptions
	selectionMemory     resource.QuantityValue
	copyAllowance       resource.QuantityValue
	caps                caps.Settings
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	_, codecs := registry.NewCodecs()
	generic := genericoptions.NewRecommendedOptions("/copse", codecs.LegacyCodec(v1alpha1.SchemeGroupVersion))
	generic.SecureServing.BindPort, generic.SecureServing.Required = 8443, true
	generic.SecureServing.HTTP2MaxStreamsPerConnection = traffic.MaxStreams
	// If an etcd outage failed the probes, Copse would be out of service, which stalls every namespace deletion.
	generic.Etcd.SkipHealthEndpoints = true
	// Each batch of admissions leaves versions of the ledger behind. Five minutes of them can fill etcd.
	generic.Etcd.StorageConfig.CompactionInterval = 30 * time.Second
	// kube-apiserver has already queued what it sends here.
	generic.Features.EnablePriorityAndFairness = false
	return &Options{
		generic:            generic,
		dataDir:            "/var/lib/copse",
		space:              newSpaceOptions(),
		namespace:          defaultNamespace,
		inventory:          binding.ClusterProfiles,
		inventoryNamespace: defaultNamespace,
		selectionMemory:    resource.QuantityValue{Quantity: *resource.NewQuantity(index.DefaultTreeBytes, resource.BinarySI)},
		copyAllowance:      resource.QuantityValue{Quantity: *resource.NewQuantity(propagation.DefaultAllowance, resource.BinarySI)},
		caps:               caps.Defaults(),
		excludeResources:   []string{"events", "events.events.k8s.io", "leases.coordination.k8s.io", "endpoints", "endpointslices.discovery.k8s.io"},
	}
}

// AddFlags adds Copse's own flags to own, and those of every Kubernetes API server to generic.
func (o *Options) AddFlags(own, generic *pflag.FlagSet) {
	own.StringVar(&o.dataDir, "data-dir", o.dataDir,
		"Folder of the embedded etcd, which holds Copse's objects and the quota ledger. Only one replica can use it; "+
			"a second replica waits 40 s and then exits. Ignored with --etcd-servers.")
	o.space.addFlags(own)
	own.StringVar(&o.namespace, "namespace", o.namespace,
		"Namespace that Copse runs in, which is never in a tree. Copse keeps its serving certificate and leader Lease there, and its Service there must be named copse.")
	own.Var(&o.inventory, "inventory",
		"The objects from which binding policies select clusters: clusterprofiles, managedclusters (Open Cluster Management), clusterapi or argocd (its cluster Secrets). "+
			"The chart sets this from inventory.kind, and lets Copse read only that type.")
	own.StringVar(&o.inventoryNamespace, "inventory-namespace", o.inventoryNamespace,
		"Namespace of the objects that --inventory names. Ignored for managedclusters, which are cluster-scoped.")
	own.StringVar(&o.inventoryKubeconfig, "inventory-kubeconfig", o.inventoryKubeconfig,
		"Kubeconfig file of another API server that holds the inventory. Without it, Copse reads the inventory from the cluster that it serves. "+
			"The chart sets this from inventory.kubeconfigSecret.")
	own.StringSliceVar(&o.excludeResources, "exclude-resources", o.excludeResources,
		"Types, as resource.group, that no HierarchyConfig, TreeQuota, ReadinessCheck or binding policy may name.")
	own.Var(&o.copyAllowance, "copy-allowance",
		"Bytes of copies that Copse writes for one tenant in a burst, after which further copies wait. The allowance refills in four minutes. A whole tree gets twice as much.")
	own.DurationVar(&o.shutdownDelay, "shutdown-delay-duration", o.shutdownDelay,
		"How long to keep serving after SIGTERM while /readyz fails, so that traffic can move to other replicas. The chart sets 5s, except with the embedded etcd.")
	own.Var(&o.selectionMemory, "max-tree-selection-memory",
		"Maximum memory for one tree's readiness checks. Its binding policies have a separate cap of the same size. One child of the root may use three quarters of each.")
	addCapFlags(own, &o.caps)
	o.generic.AddFlags(generic)
	describeGenericFlags(generic)
}

// describeGenericFlags rewrites the help of the library's flags that have a particular meaning for Copse.
func describeGenericFlags(flags *pflag.FlagSet) {
	for name, usage := range map[string]string{
		"etcd-servers": "Client URLs of an etcd that only Copse uses, separated by commas. For mutual TLS, also set --etcd-cafile, --etcd-certfile and --etcd-keyfile. " +
			"Without this flag, Copse runs an embedded etcd, and only one replica can run.",
		"etcd-compaction-interval": "The least history that Copse's etcd keeps. A paged list of Copse's objects that takes longer may fail with 410. " +
			"With 0, Copse leaves periodic compaction to etcd.",
		"kubeconfig":  "Kubeconfig file of the cluster that Copse serves. Needed only outside a pod.",
		"secure-port": "Port on which Copse serves HTTPS. The chart sets this from its value port.",
		"tls-cert-file": "File with your own serving certificate and its chain. Also set --tls-private-key-file and the APIService's CA bundle. " +
			"Copse reloads the file when it changes, and no request fails if the CA stays the same. " +
			"Without this flag, Copse issues a certificate, keeps it in the Secret copse-serving-cert and sets the CA bundle itself.",
	} {
		flags.Lookup(name).Usage = usage
	}
	flags.Lookup("cert-dir").Hidden = true // nothing is written there
}

func (o *Options) validate() error {
	errs := []error{o.space.validate()}
	for flag, name := range map[string]string{"namespace": o.namespace, "inventory-namespace": o.inventoryNamespace} {
		if len(content.IsDNS1123Label(name)) > 0 {
			errs = append(errs, fmt.Errorf("--%s: %q is not the name of a namespace", flag, name))
		}
	}
	if o.generic.SecureServing.BindPort == 0 {
		errs = append(errs, errors.New("--secure-port must not be 0: Copse serves only HTTPS"))
	}
	if o.generic.Etcd.StorageConfig.CompactionInterval < 0 {
		errs = append(errs, errors.New("--etcd-compaction-interval must be positive, or 0 to leave compaction to etcd"))
	}
	if o.selectionMemory.Value() < 4<<20 {
		errs = append(errs, errors.New("--max-tree-selection-memory must be at least 4Mi"))
	}
	if o.copyAllowance.CmpInt64(1<<20) < 0 || o.copyAllowance.CmpInt64(1<<40) > 0 {
		errs = append(errs, fmt.Errorf("--copy-allowance is %s; give a size from 1Mi to 1Ti, such as 64Mi", &o.copyAllowance.Quantity))
	}
	if o.usesEmbeddedEtcd() && o.dataDir == "" {
		errs = append(errs, errors.New("set --data-dir for the embedded etcd, or --etcd-servers"))
	}
	return errors.Join(errs...)
}

func (o *Options) excluded() sets.Set[schema.GroupResource] {
	excluded := sets.New[schema.GroupResource]()
	for _, name := range o.excludeResources {
		excluded.Insert(schema.ParseGroupResource(name))
	}
	return excluded
}

func (o *Options) usesEmbeddedEtcd() bool {
	return len(o.generic.Etcd.StorageConfig.Transport.ServerList) == 0
}

// shareKubeconfig makes --kubeconfig the default for delegated authentication and authorization, so that it is enough outside a cluster.
func (o *Options) shareKubeconfig() {
	kubeconfig := o.generic.CoreAPI.CoreAPIKubeconfigPath
	o.generic.Authentication.RemoteKubeConfigFile = cmp.Or(o.generic.Authentication.RemoteKubeConfigFile, kubeconfig)
	o.generic.Authorization.RemoteKubeConfigFile = cmp.Or(o.generic.Authorization.RemoteKubeConfigFile, kubeconfig)
}
