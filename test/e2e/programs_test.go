package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// buildProgram builds one of the programs in cmd, and returns its path. A fixed place lets go skip the link when nothing has changed.
func buildProgram(name string) (string, error) {
	program := filepath.Join(admin.cluster.Root, "bin", "e2e", name)
	build := exec.CommandContext(context.Background(), "go", "build", "-ldflags=-s -w", "-o", program, "copse.dev/copse/cmd/"+name)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, output)
	}
	return program, nil
}

// buildPlugin returns the plugin's folder.
var buildPlugin = sync.OnceValues(func() (string, error) {
	program, err := buildProgram("kubectl-copse")
	return filepath.Dir(program), err
})

var buildPlainServer = sync.OnceValues(func() (string, error) { return buildProgram("copse-apiserver") })

// plainServer is the path of a server without the race detector, which takes half the CPU time.
// It is for heavy work on code that other tests run under the detector.
func plainServer(t *testing.T) string {
	t.Helper()
	return succeeds(buildPlainServer())(t)
}
