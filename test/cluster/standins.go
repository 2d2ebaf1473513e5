package cluster

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// IdleWebhookPath is where kube-apiserver finds the webhook that StartIdleWebhook starts.
const IdleWebhookPath = "/apis/idle.copse.dev/v1/admissionreviews"

// StartIdleWebhook starts a webhook that allows everything, on the same route as Copse's:
// behind an APIService and, with several replicas, a proxy.
func (c *Cluster) StartIdleWebhook(ctx context.Context) error {
	port := freePort()
	if err := c.startStandIn(ctx, "idle-webhook", "idlewebhook", port); err != nil {
		return err
	}
	if behind := port; c.Replicas > 1 {
		port = freePort()
		if err := c.startProxy(ctx, "idle-proxy", port, behind); err != nil {
			return err
		}
	}
	apply := c.Kubectl(ctx, "apply", "-f", "-")
	apply.Stdin = strings.NewReader(fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.idle.copse.dev}
spec:
  group: idle.copse.dev
  version: v1
  groupPriorityMinimum: 1
  versionPriority: 1
  insecureSkipTLSVerify: true
  service: {name: copse, namespace: %s, port: %d}
`, Namespace, port))
	if output, err := apply.CombinedOutput(); err != nil {
		return fmt.Errorf("registering the idle webhook: %w\n%s", err, output)
	}
	return nil
}

func (c *Cluster) startProxy(ctx context.Context, name string, port int, behind ...int) error {
	return c.startStandIn(ctx, name, "roundrobin", append([]int{port}, behind...)...)
}

// startStandIn builds and starts one of the commands below this package. They serve with Copse's certificate.
func (c *Cluster) startStandIn(ctx context.Context, name, command string, ports ...int) error {
	certificate, err := c.servingCertificate(ctx)
	if err != nil {
		return err
	}
	if err := c.writePair("copse", certificate[corev1.TLSCertKey], certificate[corev1.TLSPrivateKeyKey]); err != nil {
		return err
	}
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
