package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// pluginCommand is kubectl copse as this actor. kubectl finds the plugin on the PATH.
func (a *actor) pluginCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	if user := a.config.Impersonate.UserName; user != "" {
		args = append([]string{"--as=" + user}, args...)
	}
	command := a.cluster.Kubectl(t.Context(), append([]string{"copse"}, args...)...)
	command.Env = append(command.Env, "PATH="+succeeds(buildPlugin())(t)+string(os.PathListSeparator)+os.Getenv("PATH"))
	return command
}

// tryPlugin returns the standard output and the standard error. An error holds both.
func (a *actor) tryPlugin(t *testing.T, stdin string, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, errOut strings.Builder
	command := a.pluginCommand(t, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &out, &errOut
	if err = command.Run(); err != nil {
		err = fmt.Errorf("kubectl copse %s: %w\n%s%s", strings.Join(args, " "), err, &out, &errOut)
	}
	t.Logf("$ kubectl copse %s\n%s%s", strings.Join(args, " "), &out, &errOut)
	return out.String(), errOut.String(), err
}

// plugin returns the standard output of a command that must succeed.
func (a *actor) plugin(t *testing.T, args ...string) string {
	t.Helper()
	stdout, _, err := a.tryPlugin(t, "", args...)
	check(t, err)
	return stdout
}

// pluginFails returns all that a command printed, which must exit non-zero.
func (a *actor) pluginFails(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, err := a.tryPlugin(t, "", args...)
	if err == nil {
		t.Errorf("kubectl copse %s succeeded; want a failure", strings.Join(args, " "))
	}
	return stdout + stderr
}

// expect reports a failure and lets the test go on.
func expect(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}
