package cli

import (
	"context"
	"io"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/version"
	"copse.dev/copse/pkg/generated/clientset/versioned"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

// session is what every command has: kubectl's flags, and the standard streams.
type session struct {
	flags       *genericclioptions.ConfigFlags
	in          io.Reader
	out, errOut *terminal
	// connected is nil until a command needs the cluster.
	connected *cluster
	// warned holds what Warn has shown.
	warned sync.Map
}

func newSession(streams genericiooptions.IOStreams) *session {
	s := &session{in: streams.In, out: newTerminal(streams.Out), errOut: newTerminal(streams.ErrOut)}
	s.flags = genericclioptions.NewConfigFlags(true).WithDiscoveryBurst(300).WithWrapConfigFn(s.tune)
	return s
}

// tune adapts a client configuration to the plugin.
func (s *session) tune(config *rest.Config) *rest.Config {
	config.UserAgent = "kubectl-copse/" + version.String()
	config.QPS = -1 // commands bound their own parallelism
	config.WarningHandlerWithContext = s
	return config
}

// HandleWarningHeaderWithContext shows the server's warnings.
func (s *session) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	s.Warn(text)
}

// Warn prints a warning only once, though a command may meet it several times.
func (s *session) Warn(text string) {
	if _, isRepeat := s.warned.LoadOrStore(text, nil); !isRepeat {
		s.warn("%s", text)
	}
}

func (s *session) warn(format string, args ...any) {
	s.errOut.line("%s "+format, append([]any{yellow("Warning:")}, args...)...)
}

// cluster holds the caller's clients for one cluster.
type cluster struct {
	genericclioptions.RESTClientGetter

	config  *rest.Config
	kube    kubernetes.Interface
	copse   tenancyclient.TenancyV1alpha1Interface
	dynamic dynamic.Interface
	// namespace is the value of -n, or else the namespace of the kubeconfig context.
	namespace string
}

// connect builds the clients for a cluster. It sends no request.
func connect(flags genericclioptions.RESTClientGetter) (*cluster, error) {
	config, err := flags.ToRESTConfig()
	if err != nil {
		return nil, withCure(err, "Check --kubeconfig, --context and $KUBECONFIG.")
	}
	c := &cluster{RESTClientGetter: flags, config: config}
	if c.namespace, _, err = flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return nil, err
	}
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	if c.kube, err = kubernetes.NewForConfigAndClient(config, transport); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, transport); err != nil {
		return nil, err
	}
	copse, err := versioned.NewForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	c.copse = copse.TenancyV1alpha1()
	return c, nil
}

// configWithoutWarnings is for requests that the user did not ask for, whose warnings would only confuse.
func (c *cluster) configWithoutWarnings() *rest.Config {
	config := rest.CopyConfig(c.config)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return config
}

// metadataClient hides warnings, because it lists types that the user did not ask for.
func (c *cluster) metadataClient() (metadata.Interface, error) {
	return metadata.NewForConfig(c.configWithoutWarnings())
}

// cluster returns the cluster that kubectl's flags name.
func (s *session) cluster() (c *cluster, err error) {
	if s.connected == nil {
		s.connected, err = connect(s.flags)
	}
	return s.connected, err
}

// withCluster makes the RunE of a command that needs the cluster.
func (s *session) withCluster(run func(ctx context.Context, c *cluster, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		c, err := s.cluster()
		if err != nil {
			return err
		}
		return run(command.Context(), c, args)
	}
}
