// Package cluster runs a real etcd, kube-apiserver and kube-controller-manager on
// loopback, with Copse installed from artifacts/deploy. It serves make up, make faults,
// make bench and the end-to-end tests. There is no kubelet and no scheduler, so no pod runs.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Cluster is a local cluster whose whole state is in one folder.
type Cluster struct {
	// Root is the repository and Dir is that folder. Both are absolute.
	Root, Dir string
	Binaries  Binaries
	// Manifests is the folder that Copse is installed from. Empty means artifacts/deploy in Root.
	Manifests string
	// Server is the path of copse-apiserver.
	Server string
	// Flags are added to its arguments.
	Flags []string
	// APIServerFlags are added to kube-apiserver's.
	APIServerFlags []string
	// Replicas above one share an etcd of their own, behind a round-robin proxy.
	Replicas int
	// EtcdMembers is the size of that etcd. Zero means one.
	EtcdMembers int
	// CopseEtcdBytes is the size at which that etcd is full. Zero means etcd's default. Copse treats it as someone
	// else's etcd unless Flags has --defragment-etcd, as the chart's do. For the embedded etcd, use --embedded-etcd-size.
	CopseEtcdBytes int64
	// SkipHostFsync keeps kube-apiserver's etcd from waiting for the disk. Its writes still survive a kill -9.
	SkipHostFsync bool
	// Relayed puts a Relay between each replica and kube-apiserver. It cannot go with Detach.
	Relayed bool
	// Detach lets the processes outlive this one.
	Detach   bool
	Progress io.Writer

	// Admin and Relays are set by Up.
	Admin  *rest.Config
	Relays []*Relay
	admin  kubernetes.Interface
	ports  ports
}

type ports struct {
	APIServer int
	// Service is the proxy's, or the only replica's.
	Service          int
	Replicas, Relays []int
	Etcd             etcdPorts
	CopseEtcdMembers []etcdPorts
}

// Up starts whatever is not running, and restarts Copse so that it is the current build.
// If Copse's store is lost, it leaves everything running and returns ErrStoreLost.
func (c *Cluster) Up(ctx context.Context) error {
	if err := c.prepare(); err != nil {
		return fmt.Errorf("preparing %s: %w", c.Dir, err)
	}
	say(c.Progress, "Starting etcd, kube-apiserver and kube-controller-manager")
	if err := c.startKubernetes(ctx); err != nil {
		return err
	}
	say(c.Progress, "Installing and starting Copse")
	if err := c.Install(ctx); err != nil {
		return err
	}
	if err := c.startRelays(); err != nil {
		return err
	}
	return c.startCopse(ctx)
}

// Down kills every process and removes the folder. It needs only Dir.
func (c *Cluster) Down(ctx context.Context) error {
	pidFiles, err := os.ReadDir(c.path("run"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	// Killed, it would leave its embedded etcd's socket behind.
	if err := c.Signal(ctx, Replica(0), syscall.SIGTERM); err != nil {
		return err
	}
	for _, pidFile := range pidFiles {
		if err := c.Signal(ctx, strings.TrimSuffix(pidFile.Name(), ".pid"), syscall.SIGKILL); err != nil {
			return err
		}
	}
	return errors.Join(c.eachRelay((*Relay).stop), os.RemoveAll(c.Dir))
}

// Kubeconfig is the cluster admin's.
func (c *Cluster) Kubeconfig() string { return c.path("kubeconfig") }

// Kubectl returns a command that acts as the cluster admin, and reads none of the user's own settings.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, c.Binaries["kubectl"], args...)
	// Tests run kubectl thousands of times, and it starts sooner when it collects less garbage.
	command.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig(), "KUBECACHEDIR="+c.path("cache"), "KUBERC=off", "GOGC=400")
	return command
}

func (c *Cluster) path(parts ...string) string { return filepath.Join(c.Dir, filepath.Join(parts...)) }

func (c *Cluster) prepare() error {
	for _, dir := range []string{"bin", "logs", "run"} {
		if err := os.MkdirAll(c.path(dir), 0o700); err != nil {
			return err
		}
	}
	saved, err := os.ReadFile(c.path("ports.json"))
	if errors.Is(err, os.ErrNotExist) {
		err = c.create()
	} else if err == nil {
		err = json.Unmarshal(saved, &c.ports)
	}
	if err != nil {
		return err
	}
	if len(c.ports.Replicas) != c.Replicas {
		return fmt.Errorf("it holds a cluster with REPLICAS=%d; set that again, or run make down first", len(c.ports.Replicas))
	}
	if c.Admin, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig()); err != nil {
		return err
	}
	c.Admin.QPS = -1
	if c.admin, err = kubernetes.NewForConfig(c.Admin); err != nil {
		return err
	}
	return c.writeEnv()
}

func (c *Cluster) create() error {
	c.ports = ports{APIServer: freePort(), Service: freePort(), Etcd: etcdPorts{freePort(), freePort()}}
	for range max(c.EtcdMembers, 1) {
		c.ports.CopseEtcdMembers = append(c.ports.CopseEtcdMembers, etcdPorts{freePort(), freePort()})
	}
	for range c.Replicas {
		c.ports.Replicas, c.ports.Relays = append(c.ports.Replicas, freePort()), append(c.ports.Relays, freePort())
	}
	if c.Replicas == 1 {
		c.ports.Service = c.ports.Replicas[0]
	}
	if err := c.writePKI(); err != nil {
		return err
	}
	saved, err := json.Marshal(c.ports)
	if err := errors.Join(err,
		c.writeKubeconfig(c.Kubeconfig(), c.holderOf("admin")),
		c.writeKubeconfig(c.path("pki", "controller-manager.kubeconfig"), c.holderOf("controller-manager")),
	); err != nil {
		return err
	}
	return os.WriteFile(c.path("ports.json"), saved, 0o600)
}

func (c *Cluster) writeEnv() error {
	link := c.path("bin", "kubectl")
	if err := errors.Join(os.RemoveAll(link), os.Symlink(c.Binaries["kubectl"], link)); err != nil {
		return err
	}
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	return os.WriteFile(c.path("env"), fmt.Appendf(nil, "export KUBECONFIG=%s\nexport KUBECACHEDIR=%s\nexport PATH=%s:%s:\"$PATH\"\n",
		quote(c.Kubeconfig()), quote(c.path("cache")), quote(c.path("bin")), quote(filepath.Join(c.Root, "bin"))), 0o600)
}

// The search for ports starts at firstPort, below the ephemeral range, where no outgoing connection takes a port while its server restarts.
// All clusters of this process share portsTried, so that none takes the port of another's server that is down.
var (
	firstPort  = 20000 + rand.IntN(10000)
	portsTried atomic.Int32
)

func freePort() int {
	for {
		port := firstPort + int(portsTried.Add(1))
		if listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil && listener.Close() == nil {
			return port
		}
	}
}

func loopback(scheme string, port int) string { return scheme + "://127.0.0.1:" + strconv.Itoa(port) }

func (c *Cluster) startKubernetes(ctx context.Context) error {
	if err := c.startEtcd([]string{"etcd"}, []etcdPorts{c.ports.Etcd}, "--unsafe-no-fsync="+strconv.FormatBool(c.SkipHostFsync)); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	return c.start("kube-controller-manager", c.Binaries["kube-controller-manager"],
		"--kubeconfig="+c.path("pki", "controller-manager.kubeconfig"), "--secure-port=0", "--leader-elect=false",
		"--use-service-account-credentials", "--service-account-private-key-file="+c.key("service-accounts"),
		"--root-ca-file="+c.cert("ca"), "--flex-volume-plugin-dir="+c.path("data", "flex"),
		"--kube-api-qps=500", "--kube-api-burst=1000",
	)
}

// RestartAPIServer kills kube-apiserver, and returns once a new one serves Copse's group.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	// A replica must find its connections refused, as it would with no relay.
	if err := errors.Join(c.Signal(ctx, "kube-apiserver", syscall.SIGKILL), c.eachRelay((*Relay).close)); err != nil {
		return err
	}
	if err := errors.Join(c.startAPIServer(ctx), c.eachRelay((*Relay).open)); err != nil {
		return err
	}
	return c.AwaitAvailable(ctx)
}

func (c *Cluster) startAPIServer(ctx context.Context) error {
	args := []string{
		"--etcd-servers=" + c.HostEtcdURL(),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + strconv.Itoa(c.ports.APIServer),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true", // as clusters that used DRA early have
		"--authorization-mode=RBAC", "--client-ca-file=" + c.cert("ca"),
		"--tls-cert-file=" + c.cert("apiserver"), "--tls-private-key-file=" + c.key("apiserver"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.key("service-accounts"), "--service-account-signing-key-file=" + c.key("service-accounts"),
		"--proxy-client-cert-file=" + c.cert("front-proxy"), "--proxy-client-key-file=" + c.key("front-proxy"),
		"--requestheader-client-ca-file=" + c.cert("front-proxy-ca"), "--requestheader-allowed-names=front-proxy",
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}
	if err := c.start("kube-apiserver", c.Binaries["kube-apiserver"], append(args, c.APIServerFlags...)...); err != nil {
		return err
	}
	return c.await(ctx, "kube-apiserver", func(ctx context.Context) error {
		return c.admin.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}
