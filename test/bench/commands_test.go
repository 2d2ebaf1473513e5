package main

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"copse.dev/copse/internal/plugin/cli"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/generated/clientset/versioned/scheme"
)

// commandsBelow asks the plugin for its commands as a shell does, by completing the arguments of help.
func commandsBelow(t *testing.T, path ...string) (commands []string) {
	t.Helper()
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	if code := cli.Run(t.Context(), slices.Concat([]string{"__complete", "help"}, path, []string{""}), streams); code != 0 {
		t.Fatalf("completing %v: exit %d", path, code)
	}
	for line := range strings.Lines(out.String()) {
		// The commands help and completion are cobra's own, and print a fixed text.
		if name, _, isCommand := strings.Cut(line, "\t"); isCommand && name != "help" && name != "completion" {
			commands = append(commands, commandsBelow(t, append(slices.Clone(path), name)...)...)
		}
	}
	if len(commands) == 0 {
		return []string{strings.Join(path, " ")}
	}
	return commands
}

func TestEveryPluginCommandIsInTheSuite(t *testing.T) {
	commands := commandsBelow(t)
	if !slices.Contains(commands, "tree") || !slices.Contains(commands, "ext migrate") {
		t.Fatalf("the plugin's commands were not found: %q", commands)
	}
	for _, command := range commands {
		if !slices.ContainsFunc(commandCases, func(c commandCase) bool { return strings.HasPrefix(c.line+" ", command+" ") }) {
			t.Errorf("add kubectl copse %s to commandCases", command)
		}
	}
}

func TestEveryListIsInTheSuite(t *testing.T) {
	var served, timed []string
	for name := range scheme.Scheme.KnownTypes(v1alpha1.SchemeGroupVersion) {
		if kind, isList := strings.CutSuffix(name, "List"); isList {
			resource, _ := meta.UnsafeGuessKindToResource(v1alpha1.SchemeGroupVersion.WithKind(kind))
			served = append(served, resource.Resource)
		}
	}
	for _, c := range listCases {
		timed = append(timed, c.resource)
	}
	slices.Sort(served)
	slices.Sort(timed)
	if !slices.Equal(served, timed) {
		t.Errorf("listCases has %v, but these can be listed: %v", timed, served)
	}
}

func TestAnAnswerThatLacksANamespaceFails(t *testing.T) {
	isComplete := names(teamNamespace, oneTeam)
	if err := isComplete("ns-0 ns-1 ns-11 ns-12 ns-21", 30); err != nil {
		t.Error(err)
	}
	if isComplete("ns-1 ns-11 ns-11 ns-12", 30) == nil {
		t.Error("two of three namespaces passed")
	}
}

func TestWorkWithAFixedAnswerMayNotGrowWithTheTree(t *testing.T) {
	mayGrow := map[string]bool{}
	for _, c := range timedCases() {
		mayGrow[c.name] = c.target().isMet([]float64{growth})
	}
	for name, want := range map[string]bool{
		"`tree ns-11`, cluster-admin": false, "List of the root's `treequotas`, tenant": false,
		"`tree`, cluster-admin": true, "List of all `treequotas`, cluster-admin": true, "List of the root's `quotausages`, tenant": true,
	} {
		if got, found := mayGrow[name]; !found || got != want {
			t.Errorf("%s: found %t, may take ten times as long: %t", name, found, got)
		}
	}
}
