// Package e2e tests Copse through a real kube-apiserver, on clusters of its own.
//
// Tests that stop Copse or change the HierarchyConfig run one at a time; the rest call t.Parallel.
// Those that need only a cluster of their own run beside the first sort, in TestInTheBackground.
// One that rests on a margin of time calls alone, and belongs in alone_test.go.
// With -short, those that take a minute or a second cluster are skipped.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"copse.dev/copse/pkg/generated/clientset/versioned"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
	"copse.dev/copse/test/cluster"
)

// admin is the admin of the cluster that most tests share.
var admin *actor

// actor is one user's clients for one cluster.
type actor struct {
	cluster *cluster.Cluster
	config  *rest.Config
	kube    kubernetes.Interface
	copse   tenancyclient.TenancyV1alpha1Interface
	dynamic dynamic.Interface
}

func newActor(c *cluster.Cluster, config *rest.Config) *actor {
	return &actor{
		cluster: c, config: config,
		kube: kubernetes.NewForConfigOrDie(config), copse: versioned.NewForConfigOrDie(config).TenancyV1alpha1(), dynamic: dynamic.NewForConfigOrDie(config),
	}
}

// as is a user with no rights but those that a test grants.
func (a *actor) as(user string) *actor {
	config := rest.CopyConfig(a.config)
	config.Impersonate.UserName = user
	return newActor(a.cluster, config)
}

func TestMain(m *testing.M) {
	rest.SetDefaultWarningHandler(rest.NoWarnings{}) // tests read warnings through kubectl
	if err := run(m); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M) (err error) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "copse-e2e-")
	if err != nil {
		return err
	}
	// The embedded etcd's socket goes there too, which a killed server cannot remove.
	if err := os.Setenv("TMPDIR", dir); err != nil {
		return err
	}
	shared := &cluster.Cluster{Dir: filepath.Join(dir, "cluster"), Replicas: 1, SkipHostFsync: true, Progress: io.Discard}
	defer func() { err = errors.Join(err, tearDown(shared), os.RemoveAll(dir)) }()

	if shared.Root, err = cluster.Root(ctx); err != nil {
		return err
	}
	if shared.Binaries, err = cluster.FindBinaries(ctx, shared.Root, os.Stderr); err != nil {
		return err
	}
	// A fixed place lets go skip the link when nothing has changed.
	shared.Server = filepath.Join(shared.Root, "bin", "race", "copse-apiserver")
	if output, err := exec.CommandContext(ctx, "go", "build", "-race", "-ldflags=-w", "-o", shared.Server, "copse.dev/copse/cmd/copse-apiserver").CombinedOutput(); err != nil {
		return fmt.Errorf("building the server: %w\n%s", err, output)
	}
	if admin, err = bringUp(ctx, shared); err != nil {
		return err
	}
	if m.Run() != 0 {
		return fmt.Errorf("tests failed; Copse's log ends:\n%s", shared.LogTail(cluster.Replica(0)))
	}
	return nil
}

// bringUp starts a cluster with the ClusterProfile CRD: the real one if PEER_CRDS names its folder.
func bringUp(ctx context.Context, c *cluster.Cluster) (*actor, error) {
	if err := c.Up(ctx); err != nil {
		return nil, err
	}
	crd := filepath.Join(c.Root, "artifacts", "examples", "clusters", "crd.yaml")
	if dir := os.Getenv("PEER_CRDS"); dir != "" {
		crd = filepath.Join(dir, "clusterprofiles.yaml")
	}
	if output, err := c.Kubectl(ctx, "apply", "--server-side", "-f", crd).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("installing %s: %w\n%s", crd, err, output)
	}
	return newActor(c, c.Admin), nil
}

// tearDown also fails if a server met a data race or panicked.
func tearDown(c *cluster.Cluster) error {
	var errs []error
	for i := range c.Replicas {
		logged, _ := os.ReadFile(c.LogPath(cluster.Replica(i))) // absent if the start failed
		for _, sign := range []string{"WARNING: DATA RACE", "Observed a panic", "\npanic: "} {
			if at := bytes.Index(logged, []byte(sign)); at >= 0 {
				errs = append(errs, fmt.Errorf("%s logged:\n%.6000s", cluster.Replica(i), logged[at:]))
			}
		}
	}
	return errors.Join(append(errs, c.Down(context.Background()))...)
}

// ownCluster is for a test that needs several replicas, or that leaves a cluster unfit for others.
func ownCluster(t *testing.T, replicas int, changes ...func(*cluster.Cluster)) *actor {
	t.Helper()
	if testing.Short() {
		t.Skip("starts a second cluster")
	}
	shared := admin.cluster
	own := &cluster.Cluster{Root: shared.Root, Binaries: shared.Binaries, Server: shared.Server, Dir: t.TempDir(), Replicas: replicas, SkipHostFsync: true, Progress: io.Discard}
	for _, change := range changes {
		change(own)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("The proxy's log ends:\n%s\nCopse's log ends:\n%s", own.LogTail("proxy"), own.LogTail(cluster.Replica(replicas-1)))
		}
		check(t, tearDown(own))
	})
	owner, err := bringUp(t.Context(), own)
	check(t, err)
	return owner
}
