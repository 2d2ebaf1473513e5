package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestHelmWaitsForAGateAtEachRelease(t *testing.T) {
	t.Parallel()
	team := admin.root(t)
	data := admin.child(t, team)
	tenant := admin.tenant(t, "edit", team, data)
	tenant.kubectl(t, "create", "deployment", "db", "-n", data, "--image=app", "--replicas=0")
	tenant.kubectl(t, "label", "deployment", "db", "-n", data, "app.kubernetes.io/part-of=shop")
	release := func(chart, timeout string) (string, error) {
		output, err := tenant.helmCommand(t, "upgrade", "--install", "shop", chart, "--namespace", team, "--set=replicas=0", "--wait", "--timeout", timeout).CombinedOutput()
		t.Log(string(output))
		return string(output), err
	}
	example := filepath.Join(admin.cluster.Root, "artifacts", "examples", "chart")
	check(t, equal(strings.Contains(succeeds(release(example, patience.String()))(t), "Warning"), false))

	// Nothing in the chart changes, and a part that another release owns is down.
	tenant.kubectl(t, "scale", "deployment", "db", "-n", data, "--replicas=1")
	output, err := release(example, "3s")
	check(t, errors.Join(equal(err != nil, true), contains(output, "ReadinessCheck")))
	tenant.awaitBlockers(t, team, "shop", map[string]string{data + "/db": "InProgress"})
	admin.setPodStatus(t, data, podIsReady)
	succeeds(release(example, patience.String()))(t)

	// With no revision, the second of these releases leaves the gate as it was.
	unrevised := t.TempDir()
	check(t, os.CopyFS(unrevised, os.DirFS(example)))
	gate := filepath.Join(unrevised, "templates", "gate.yaml")
	check(t, os.WriteFile(gate, regexp.MustCompile(`(?m)^  revision: .*\n`).ReplaceAll(succeeds(os.ReadFile(gate))(t), nil), 0o600))
	for range 2 {
		check(t, contains(succeeds(release(unrevised, patience.String()))(t), "has no spec.revision"))
	}
}
