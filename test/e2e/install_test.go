package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"copse.dev/copse/test/cluster"
)

// commandIn returns a command against the shared cluster, with dir first on the PATH and as the working directory.
func commandIn(t *testing.T, dir string, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), "env", args...)
	path := strings.Join([]string{dir, filepath.Join(admin.cluster.Dir, "bin"), os.Getenv("PATH")}, string(os.PathListSeparator))
	// The modules are in the cache already. An outer make must not pass on its variables.
	command.Dir, command.Env = dir, slices.Concat(admin.cluster.Kubectl(t.Context()).Env, []string{"PATH=" + path, "GOPROXY=off", "MAKEFLAGS="})
	return command
}

// runIn runs such a command, and returns its output.
func runIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	output, err := commandIn(t, dir, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

// runIn runs a program in the same way against this actor's cluster, as its admin.
func (a *actor) runIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	return runIn(t, dir, append([]string{"KUBECONFIG=" + a.cluster.Kubeconfig()}, args...)...)
}

// installation names the folders of what a user has installed.
type installation struct {
	version        string
	server, plugin string
	// artifacts holds deploy and examples.
	artifacts string
}

// followManual starts a cluster from nothing but the installation, and runs the script of make demo and some pages of the manual on it.
func (i installation) followManual(t *testing.T, pages pageList) *actor {
	t.Helper()
	expect(t, equal(runIn(t, i.server, "copse-apiserver", "--version"), "copse-apiserver version "+i.version+"\n"))
	expect(t, equal(runIn(t, i.plugin, "kubectl", "copse", "version"), "kubectl copse version "+i.version+"\n"))
	expect(t, contains(runIn(t, i.plugin, "kubectl", "__complete", "copse", "set-"), "set-parent", "set-root"))

	owner := ownCluster(t, 1, func(c *cluster.Cluster) {
		c.Server = filepath.Join(i.server, "copse-apiserver")
		c.Manifests = filepath.Join(i.artifacts, "deploy")
	})
	newUserShell(t, owner, i).follow(t, pages)
	return owner
}

func installOutsideTheCheckout(t *testing.T) {
	if testing.Short() {
		t.Skip("links both programs twice")
	}
	checkout := admin.cluster.Root

	t.Run("from archives", func(t *testing.T) {
		t.Parallel()
		out := t.TempDir()
		runIn(t, checkout, "make", "dist", "VERSION=v1.2.3", "DIST="+out)
		suffix := "_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
		server, plugin := filepath.Join(out, "copse-apiserver"+suffix), filepath.Join(out, "kubectl-copse"+suffix)
		expect(t, contains(runIn(t, out, "sha256sum", "--check", "copse_v1.2.3_checksums.txt"), filepath.Base(server)+".tar.gz: OK", filepath.Base(plugin)+".tar.gz: OK"))
		runIn(t, out, "tar", "-xzf", server+".tar.gz")
		runIn(t, out, "tar", "-xzf", plugin+".tar.gz")
		runIn(t, out, "diff", "-r", filepath.Join(server, "deploy"), deployPath())
		installation{version: "v1.2.3", server: server, plugin: plugin, artifacts: server}.followManual(t, pagesFromArchives)
	})

	t.Run("from a clone", func(t *testing.T) {
		t.Parallel()
		skipWithoutGit(t)
		// The build cache is keyed by folder, so each checkout's clone is always in the same one.
		clone := filepath.Join(succeeds(os.UserCacheDir())(t), "copse", fmt.Sprintf("clone-%.4x", sha256.Sum256([]byte(checkout))))
		check(t, os.RemoveAll(clone))
		t.Cleanup(func() { check(t, os.RemoveAll(clone)) })
		bin := t.TempDir()
		runIn(t, bin, "git", "clone", "--quiet", "--no-tags", "file://"+checkout, clone)
		runIn(t, clone, "git", "tag", "v4.5.6")
		runIn(t, clone, "make", "install", "BINDIR="+bin)
		owner := installation{version: "v4.5.6", server: bin, plugin: bin, artifacts: filepath.Join(clone, "artifacts")}.followManual(t, pagesFromClone)

		// With Copse's requirements listed, Go needs only the modules that a build has already fetched.
		module := t.TempDir()
		runIn(t, clone, "cp", filepath.Join("artifacts", "examples", "client", "main.go"), "go.mod", "go.sum", module)
		if strings.Contains(runIn(t, module, "go", "mod", "edit", "-print"), "=>") {
			t.Error("go.mod replaces a module, and programs that import Copse would not inherit that")
		}
		runIn(t, module, "go", "mod", "edit", "-module=example.com/client", "-require=copse.dev/copse@v0.0.0", "-replace=copse.dev/copse="+clone)
		expect(t, contains(owner.runIn(t, module, "go", "run", ".", "-namespace", "acme"), "acme/budget: 7 pods left\n"))
	})
}

func skipWithoutGit(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(admin.cluster.Root, ".git")); err != nil {
		t.Skip("the sources are not a git checkout")
	}
}
