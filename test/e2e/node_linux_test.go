package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// node stands in for a kubelet. It runs a pod's one container as a process, with the
// pod's volumes, arguments and probes, and moves each address to a port on loopback.
type node struct {
	*actor
	image image
	// ports is keyed by a pod's host name and port.
	ports    map[string]int
	lastPort int
}

func newNode(owner *actor, built image) *node {
	// Below the cluster's own ports, and the ephemeral ones.
	return &node{actor: owner, image: built, ports: map[string]int{}, lastPort: 10000 + rand.IntN(9000)}
}

// process is a container that the node started.
type process struct {
	node *node
	pod  corev1.Pod
	kill func()
}

// hostOf is the name that a StatefulSet's pod has in DNS.
func hostOf(pod corev1.Pod) string {
	return strings.Join([]string{pod.Name, pod.Spec.Subdomain, pod.Namespace, "svc"}, ".")
}

func (n *node) port(host string, port int32) int {
	key := fmt.Sprint(host, ":", port)
	for n.ports[key] == 0 {
		n.lastPort++
		if listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: n.lastPort}); err == nil && listener.Close() == nil {
			n.ports[key] = n.lastPort
		}
	}
	return n.ports[key]
}

// portNamed is where a container's named port has moved to.
func (n *node) portNamed(pod corev1.Pod, name string) int {
	ports := pod.Spec.Containers[0].Ports
	return n.port(hostOf(pod), ports[slices.IndexFunc(ports, func(p corev1.ContainerPort) bool { return p.Name == name })].ContainerPort)
}

func (n *node) url(pod corev1.Pod, scheme, port string) string {
	return fmt.Sprintf("%s://127.0.0.1:%d", scheme, n.portNamed(pod, port))
}

// awaitPods returns those that the controller manager made, and that Pod Security let in.
func (n *node) awaitPods(t *testing.T, namespace, name string, count int) (pods []corev1.Pod) {
	t.Helper()
	eventually(t, func() error {
		found, err := n.kube.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + name})
		pods = found.Items
		return errors.Join(err, equal(len(pods), count))
	})
	return pods
}

func (n *node) token(t *testing.T, namespace, account string) string {
	t.Helper()
	return succeeds(n.kube.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, create))(t).Status.Token
}

// mount makes a folder with a pod's volumes at their paths.
func (n *node) mount(t *testing.T, pod corev1.Pod) (root string) {
	t.Helper()
	root = t.TempDir()
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		var files map[string][]byte
		switch volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]; {
		case volume.Secret != nil:
			files = succeeds(n.kube.CoreV1().Secrets(pod.Namespace).Get(t.Context(), volume.Secret.SecretName, get))(t).Data
		case volume.Projected != nil:
			files = map[string][]byte{"token": []byte(n.token(t, pod.Namespace, pod.Spec.ServiceAccountName)), "ca.crt": n.config.CAData, "namespace": []byte(pod.Namespace)}
		case volume.PersistentVolumeClaim != nil:
			succeeds(n.kube.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(t.Context(), volume.PersistentVolumeClaim.ClaimName, get))(t)
		}
		check(t, os.MkdirAll(filepath.Join(root, mount.MountPath), 0o700))
		for name, content := range files {
			check(t, os.WriteFile(filepath.Join(root, mount.MountPath, name), content, 0o400))
		}
	}
	return root
}

// setFolderModes leaves out the pod's writable volumes.
func setFolderModes(root string, pod corev1.Pod, mode fs.FileMode) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if slices.ContainsFunc(pod.Spec.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly && root+m.MountPath == path }) {
			return fs.SkipDir
		}
		return os.Chmod(path, mode)
	})
}

var addressInURL = regexp.MustCompile(`://([\w.-]+):(\d+)`)

func (n *node) arguments(pod corev1.Pod) (args []string) {
	container := pod.Spec.Containers[0]
	for _, arg := range container.Args {
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.FieldRef.FieldPath == "metadata.name" {
				arg = strings.ReplaceAll(arg, "$("+variable.Name+")", pod.Name)
			}
		}
		args = append(args, addressInURL.ReplaceAllStringFunc(arg, func(address string) string {
			parts := addressInURL.FindStringSubmatch(address)
			if parts[1] == "127.0.0.1" {
				return address
			}
			port, _ := strconv.ParseInt(parts[2], 10, 32) // digits only
			return fmt.Sprint("://127.0.0.1:", n.port(strings.Replace(parts[1], "0.0.0.0", hostOf(pod), 1), int32(port)))
		}))
	}
	return args
}

// runCopse starts the image's program as the pod's user, in a read-only root that has only the image's files and the volumes.
func (n *node) runCopse(t *testing.T, pod corev1.Pod) process {
	t.Helper()
	root := n.mount(t, pod)
	for _, file := range succeeds(os.ReadDir(n.image.files))(t) {
		check(t, os.Link(filepath.Join(n.image.files, file.Name()), filepath.Join(root, file.Name())))
	}
	t.Cleanup(func() { check(t, setFolderModes(root, pod, 0o700)) })
	check(t, setFolderModes(root, pod, 0o500))

	args := append(n.arguments(pod), "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", n.portNamed(pod, "https")))
	command := exec.CommandContext(t.Context(), n.image.Config.Entrypoint[0], args...)
	apiServer, user := succeeds(url.Parse(n.config.Host))(t), pod.Spec.SecurityContext
	command.Dir, command.Env = "/", []string{"KUBERNETES_SERVICE_HOST=" + apiServer.Hostname(), "KUBERNETES_SERVICE_PORT=" + apiServer.Port()}
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Chroot: root,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(*user.RunAsUser), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(*user.RunAsGroup), HostID: os.Getgid(), Size: 1}},
	}
	return n.start(t, pod, command)
}

// runEtcd starts the local cluster's etcd in place of the image's.
func (n *node) runEtcd(t *testing.T, pod corev1.Pod) process {
	t.Helper()
	root, args := n.mount(t, pod), n.arguments(pod)
	for i, arg := range args {
		args[i] = strings.Replace(arg, "=/", "="+root+"/", 1)
	}
	command := exec.CommandContext(t.Context(), n.cluster.Binaries["etcd"], args...)
	command.SysProcAttr = &syscall.SysProcAttr{}
	return n.start(t, pod, command)
}

func (n *node) start(t *testing.T, pod corev1.Pod, command *exec.Cmd) process {
	t.Helper()
	name := pod.Namespace + "." + pod.Name
	log := succeeds(os.Create(n.cluster.LogPath(name)))(t)
	defer log.Close()
	command.Stdout, command.Stderr, command.SysProcAttr.Pdeathsig = log, log, syscall.SIGKILL
	if err := command.Start(); errors.Is(err, syscall.EPERM) {
		t.Skipf("this system does not let a user make a user namespace: %v", err)
	} else {
		check(t, err)
	}
	kill := sync.OnceFunc(func() { _, _ = command.Process.Kill(), command.Wait() }) // both fail if it has ended, which its probes show
	t.Cleanup(func() {
		kill()
		if t.Failed() {
			t.Logf("The log of %s ends:\n%s", name, n.cluster.LogTail(name))
		}
	})
	return process{n, pod, kill}
}

// fetch gets a URL on a connection of its own.
func fetch(t *testing.T, address, token string, config *tls.Config) (string, error) {
	request := succeeds(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))(t)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", address, response.Status, body)
	}
	return string(body), err
}

// probe runs each of the container's probes as a kubelet does: with no credentials, and trusting any certificate.
func (p process) probe(t *testing.T) (err error) {
	container := p.pod.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		if probe != nil {
			address := p.node.url(p.pod, strings.ToLower(string(probe.HTTPGet.Scheme)), probe.HTTPGet.Port.StrVal) + probe.HTTPGet.Path
			err = errors.Join(err, errorOf(fetch(t, address, "", &tls.Config{InsecureSkipVerify: true})))
		}
	}
	return err
}

func (p process) awaitReady(t *testing.T) {
	t.Helper()
	eventually(t, func() error { return p.probe(t) })
}
