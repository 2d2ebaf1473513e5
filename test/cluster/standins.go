package cluster

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
)

// The names of the stand-ins' processes.
const IdleWebhook, Proxy = "idle-webhook", "proxy"

// IdleWebhookPath is where kube-apiserver finds the webhook that StartIdleWebhook starts.
const IdleWebhookPath = "/apis/idle.copse.dev/v1/admissionreviews"

// IdleAPIService leads to that webhook.
const IdleAPIService = "v1.idle.copse.dev"

// UpWithoutCopse starts a cluster that Copse has never been in, as a baseline.
func (c *Cluster) UpWithoutCopse(ctx context.Context) error {
	if err := c.prepare(); err != nil {
		return fmt.Errorf("preparing %s: %w", c.Dir, err)
	}
	return c.startKubernetes(ctx)
}

// StartIdleWebhook starts a webhook that allows everything, in a cluster without Copse. It is on the same
// route as Copse would be: behind an APIService and, with several replicas, a proxy.
func (c *Cluster) StartIdleWebhook(ctx context.Context) error {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("copse."+Namespace+".svc", nil, nil)
	if err != nil {
		return err
	}
	if err := c.writePair("copse", certificate, key); err != nil {
		return err
	}
	if err := c.startStandIn(ctx, IdleWebhook, "idlewebhook", c.ports.Replicas[0]); err != nil {
		return err
	}
	if c.Replicas > 1 {
		if err := c.startStandIn(ctx, Proxy, "roundrobin", c.ports.Service, c.ports.Replicas[0]); err != nil {
			return err
		}
	}
	apply := c.Kubectl(ctx, "apply", "-f", "-")
	apply.Stdin = strings.NewReader(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: idle, namespace: default}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %s}
spec:
  group: idle.copse.dev
  version: v1
  groupPriorityMinimum: 1
  versionPriority: 1
  insecureSkipTLSVerify: true
  service: {name: idle, namespace: default, port: %d}
`, IdleAPIService, c.ports.Service))
	if output, err := apply.CombinedOutput(); err != nil {
		return fmt.Errorf("registering the idle webhook: %w\n%s", err, output)
	}
	return nil
}

// startProxy starts the stand-in for Copse's Service, with Copse's certificate.
func (c *Cluster) startProxy(ctx context.Context) error {
	certificate, err := c.servingCertificate(ctx)
	if err != nil {
		return err
	}
	if err := c.writePair("copse", certificate[corev1.TLSCertKey], certificate[corev1.TLSPrivateKeyKey]); err != nil {
		return err
	}
	return c.startStandIn(ctx, Proxy, "roundrobin", append([]int{c.ports.Service}, c.ports.Replicas...)...)
}

// BypassProxy points an APIService at the first process behind the proxy.
func (c *Cluster) BypassProxy(ctx context.Context, apiService string) error {
	patch := fmt.Appendf(nil, `{"spec":{"service":{"port":%d}}}`, c.ports.Replicas[0])
	return c.admin.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath("/apis/apiregistration.k8s.io/v1/apiservices", apiService).Body(patch).Do(ctx).Error()
}

// startStandIn builds and starts one of the commands below this package.
func (c *Cluster) startStandIn(ctx context.Context, name, command string, ports ...int) error {
	program := c.path("bin", command)
	if _, err := goOutput(ctx, c.Root, "build", "-o", program, "./test/cluster/"+command); err != nil {
		return err
	}
	args := []string{c.path("pki")}
	for _, port := range ports {
		args = append(args, strconv.Itoa(port))
	}
	return c.start(name, program, args...)
}
