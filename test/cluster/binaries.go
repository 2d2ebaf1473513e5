package cluster

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Binaries holds the path of etcd, kube-apiserver, kube-controller-manager and kubectl.
type Binaries map[string]string

var packages = []struct{ program, path string }{
	{"etcd", "go.etcd.io/etcd/server/v3"},
	{"kubectl", "k8s.io/kubernetes/cmd/kubectl"},
	{"kube-apiserver", "k8s.io/kubernetes/cmd/kube-apiserver"},
	{"kube-controller-manager", "k8s.io/kubernetes/cmd/kube-controller-manager"},
}

// Root returns the top folder of the repository that holds the working directory.
func Root(ctx context.Context) (string, error) {
	module, err := goOutput(ctx, "", "env", "GOMOD")
	return filepath.Dir(module), err
}

// FindBinaries takes Kubernetes from KUBE_BIN_DIR if that is set, and etcd too if
// it is there. The rest is built from hack/tools, once, into the user's cache folder.
func FindBinaries(ctx context.Context, root string, progress io.Writer) (Binaries, error) {
	tools := filepath.Join(root, "hack", "tools")
	version, err := goOutput(ctx, tools, "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
	if err != nil {
		return nil, err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	binaries := Binaries{}
	for _, p := range packages {
		if dir := os.Getenv("KUBE_BIN_DIR"); dir != "" {
			if binaries[p.program], err = filepath.Abs(filepath.Join(dir, p.program)); err != nil {
				return nil, err
			}
			if exists(binaries[p.program]) {
				continue
			}
			if p.program != "etcd" {
				return nil, fmt.Errorf("KUBE_BIN_DIR (%s) has no %s; add it, or unset the variable to build Kubernetes", dir, p.program)
			}
		}
		binaries[p.program] = filepath.Join(cache, "copse", "kube-"+version, p.program)
		if !exists(binaries[p.program]) {
			if err := build(ctx, tools, p.path, binaries[p.program], version, progress); err != nil {
				return nil, err
			}
		}
	}
	return binaries, nil
}

func build(ctx context.Context, tools, path, output, version string, progress io.Writer) error {
	say(progress, "Building %s, once. All of Kubernetes %s takes about ten minutes on two cores.", filepath.Base(output), version)
	numbers := strings.Split(strings.TrimPrefix(version, "v"), ".")
	flags := "-s -w"
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		flags += fmt.Sprintf(" -X %s.gitVersion=%s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s", pkg, version, numbers[0], numbers[1])
	}
	// A build that is cut short must not pass for a finished one.
	partial := fmt.Sprintf("%s.%d", output, os.Getpid())
	command := exec.CommandContext(ctx, "go", "build", "-v", "-ldflags", flags, "-o", partial, path)
	command.Dir = tools
	compiled, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return fmt.Errorf("running go build: %w", err)
	}
	var lines []string
	for scanner, said := bufio.NewScanner(compiled), time.Now(); scanner.Scan(); {
		lines = append(lines, scanner.Text())
		if time.Since(said) > 10*time.Second {
			say(progress, "  %4d steps done, now %s", len(lines), scanner.Text())
			said = time.Now()
		}
	}
	if err := command.Wait(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", path, err, lastLines(lines))
	}
	return os.Rename(partial, output)
}

func goOutput(ctx context.Context, dir string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, "go", args...)
	command.Dir, command.Stderr = dir, os.Stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("running go %s: %w", strings.Join(args, " "), err)
	}
	return strings.TrimSpace(string(output)), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func lastLines(lines []string) string { return strings.Join(lines[max(0, len(lines)-15):], "\n") }

func say(progress io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(progress, format+"\n", args...)
}
