package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The names in artifacts/deploy.
const (
	Namespace  = "copse-system"
	APIService = "v1alpha1.tenancy.copse.dev"
	groupPath  = "/apis/tenancy.copse.dev/v1alpha1"
)

// Replica is the name of a Copse process.
func Replica(i int) string { return "copse-" + strconv.Itoa(i) }

// Install applies the manifests, with Copse's pod replaced by local processes. Up calls it. It restarts no replica.
func (c *Cluster) Install(ctx context.Context) error {
	dir := cmp.Or(c.Manifests, filepath.Join(c.Root, "artifacts", "deploy"))
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var manifests bytes.Buffer
	for _, file := range files {
		if file.IsDir() { // the chart, and its other form
			continue
		}
		if err := c.adapt(filepath.Join(dir, file.Name()), &manifests); err != nil {
			return fmt.Errorf("reading %s: %w", file.Name(), err)
		}
	}
	apply := c.Kubectl(ctx, "apply", "--server-side", "--force-conflicts", "-f", "-")
	apply.Stdin = &manifests
	if output, err := apply.CombinedOutput(); err != nil {
		return fmt.Errorf("applying %s: %w\n%s", dir, err, output)
	}

	token, err := c.admin.CoreV1().ServiceAccounts(Namespace).CreateToken(ctx, "copse", &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(certificateLife.Seconds()))},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("getting a token for Copse's ServiceAccount: %w", err)
	}
	return c.writeKubeconfig(c.path("pki", "copse.kubeconfig"), &clientcmdapi.AuthInfo{Token: token.Status.Token})
}

func (c *Cluster) adapt(path string, out *bytes.Buffer) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch object.GetKind() {
		case "Deployment", "PersistentVolumeClaim":
			continue
		case "Service": // there is no cluster network, so nothing may dial a cluster IP
			object.Object["spec"] = map[string]any{"type": "ExternalName", "externalName": "localhost"}
		case "APIService":
			err = unstructured.SetNestedField(object.Object, int64(c.ports.Service), "spec", "service", "port")
		}
		if err := errors.Join(err, unstructured.UnstructuredJSONScheme.Encode(&object, out)); err != nil {
			return err
		}
	}
}

func (c *Cluster) startCopse(ctx context.Context) error {
	if c.Replicas > 1 {
		if err := c.StartCopseEtcd(); err != nil {
			return err
		}
	}
	if err := c.await(ctx, "kube-controller-manager", c.rolesAreAggregated); err != nil {
		return err
	}
	for i := range c.Replicas {
		if err := c.Signal(ctx, Replica(i), syscall.SIGTERM); err != nil {
			return err
		}
		if err := c.StartReplica(ctx, i); err != nil {
			return err
		}
	}
	if c.Replicas > 1 {
		if err := c.startProxy(ctx); err != nil {
			return err
		}
	}
	return c.awaitAvailableOrLost(ctx)
}

func (c *Cluster) rolesAreAggregated(ctx context.Context) error {
	for _, name := range []string{"admin", "copse:apiserver:types"} {
		role, err := c.admin.RbacV1().ClusterRoles().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "quotausages") }) {
			return fmt.Errorf("ClusterRole %s lacks Copse's rules", name)
		}
	}
	return nil
}

// StartReplica starts a Copse process, unless it is running, and waits until it is ready.
func (c *Cluster) StartReplica(ctx context.Context, i int) error {
	storage := "--data-dir=" + c.path("data", "copse")
	if c.Replicas > 1 {
		storage = "--etcd-servers=" + strings.Join(c.etcdURLsOf(i), ",")
	}
	kubeconfig := c.path("pki", "copse.kubeconfig")
	if c.Relayed {
		kubeconfig = c.Relays[i].kubeconfig
	}
	args := []string{
		storage, "--kubeconfig=" + kubeconfig,
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(c.ports.Replicas[i]), "--logging-format=json", "-v=1",
	}
	if err := c.start(Replica(i), c.Server, append(args, c.Flags...)...); err != nil {
		return err
	}
	return c.await(ctx, Replica(i), func(ctx context.Context) error {
		config, err := c.Direct(ctx, i)
		if err != nil {
			return err
		}
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return err
		}
		return client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

func (c *Cluster) servingCertificate(ctx context.Context) (map[string][]byte, error) {
	secret, err := c.admin.CoreV1().Secrets(Namespace).Get(ctx, "copse-serving-cert", metav1.GetOptions{})
	return secret.Data, err
}

// Direct is the cluster admin's way to one replica, past kube-apiserver.
func (c *Cluster) Direct(ctx context.Context, i int) (*rest.Config, error) {
	certificate, err := c.servingCertificate(ctx)
	if err != nil {
		return nil, err
	}
	config := rest.CopyConfig(c.Admin)
	config.Host = loopback("https", c.ports.Replicas[i])
	config.ServerName, config.CAData = "copse."+Namespace+".svc", certificate[corev1.ServiceAccountRootCAKey]
	return config, nil
}

// Leader is the replica that the lease names, or -1.
func (c *Cluster) Leader(ctx context.Context) (int, error) {
	lease, err := c.admin.CoordinationV1().Leases(Namespace).Get(ctx, "copse", metav1.GetOptions{})
	if err != nil {
		return -1, err
	}
	return slices.IndexFunc(c.ports.Replicas, func(port int) bool {
		return strings.HasSuffix(*lease.Spec.HolderIdentity, ":"+strconv.Itoa(port))
	}), nil
}

// AwaitAvailable waits until Copse answers through kube-apiserver, and discovery lists it.
func (c *Cluster) AwaitAvailable(ctx context.Context) error {
	return c.await(ctx, "kube-apiserver", c.checkAvailable)
}

func (c *Cluster) checkAvailable(ctx context.Context) error {
	client := c.admin.Discovery().RESTClient()
	if err := c.PokeAPIService(ctx); err != nil {
		return err
	}
	for _, view := range []string{"effectivehierarchyconfigs", "quotausages", "readinessstatuses", "bindingresolutions"} {
		if err := client.Get().AbsPath(groupPath, "namespaces", Namespace, view).MaxRetries(0).Do(ctx).Error(); err != nil {
			return err
		}
	}
	_, _, err := c.admin.Discovery().ServerGroupsAndResources()
	return err
}

// PokeAPIService makes kube-apiserver look for Copse before its backoff ends, as a change of endpoints would.
func (c *Cluster) PokeAPIService(ctx context.Context) error {
	poke := fmt.Appendf(nil, `{"metadata":{"annotations":{"copse.dev/poked":%q}}}`, time.Now().Format(time.RFC3339Nano))
	return c.admin.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath("/apis/apiregistration.k8s.io/v1/apiservices", APIService).Body(poke).Do(ctx).Error()
}
