package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// commandCase is one command line of the plugin.
type commandCase struct {
	who  caller
	line string
	// isComplete checks the standard output, for a tree of some size.
	isComplete func(output string, size int) error
}

const (
	anyNamespace  = `ns-\d+`
	teamNamespace = `ns-\d*1\b`

	releaseFile, hncFile, snapshotFile = "release.yaml", "hnc.yaml", "team.json"
	saveTeam                           = "snapshot ns-1 -o"
	drawLeaf, createOne                = "tree ns-11", "create extra -n ns-0 --dry-run"
)

// fixedLines give the same answer in a tree of any size.
var fixedLines = []string{drawLeaf, createOne, "version"}

// The commands that list every type in every namespace work on the team, because the whole tree would take them minutes.
var commandCases = []commandCase{
	{asOwner, "tree", names(anyNamespace, wholeTree)},
	{asAdmin, "tree", names(anyNamespace, wholeTree)},
	{asAdmin, drawLeaf, names(`ns-11\b`, just(1))},
	{asOwner, "quota -n ns-0 -o json", names(anyNamespace, wholeTree)},
	{asLead, "quota -n ns-1 -o json", names(teamNamespace, oneTeam)},
	{asOwner, "quota -n ns-0 --subtree", names(anyNamespace, wholeTree)},
	{asLead, "quota -n ns-1 --subtree", names(teamNamespace, oneTeam)},
	{asOwner, "quota -A -o csv", names(anyNamespace, wholeTree)},
	{asAdmin, "quota -A -o csv", names(anyNamespace, wholeTree)},
	{asOwner, "fit -n ns-0 -o json -f " + releaseFile, names(anyNamespace, furnished)},
	{asOwner, "why pod/web -n ns-1", names(`ns-[01]/(budget|all)`, just(4))},
	{asOwner, "get pods -n ns-0", names(anyNamespace, wholeTree)},
	{asOwner, "who -n ns-0 --subtree", names(`member-\d+`, furnished)},
	{asOwner, "wait all -n ns-0", hasSize("Ready, %d/%[1]d ready")},
	{asOwner, createOne, names("namespace/extra", just(1))},
	{asOwner, "delete ns-1 -n ns-0 --allow-cascading-deletion --dry-run -o json", names(teamNamespace, oneTeam)},
	{asOwner, "set-parent ns-1 ns-2 --dry-run", names(teamNamespace, oneTeam)},
	{asAdmin, "set-root ns-1 --dry-run", names(teamNamespace, oneTeam)},
	{asAdmin, "ext wait configmaps -A", names(anyNamespace, wholeTree)},
	{asOwner, "ext wait secrets -n ns-0", names(anyNamespace, furnished)},
	{asOwner, "ext reconcile secrets -n ns-0 --dry-run", names(anyNamespace, furnished)},
	{asOwner, "ext migrate secrets -n ns-0 --all --dry-run", names(anyNamespace, furnished)},
	{asOwner, "ext delete secrets -n ns-0 --all --dry-run", names(anyNamespace, furnished)},
	{asOwner, saveTeam + " -", names(teamNamespace, oneTeam)},
	{asOwner, "restore --dry-run -o json -f " + snapshotFile, names(teamNamespace, oneTeam)},
	{asOwner, "transfer ns-1 --to-context " + string(inTarget) + " --parent " + landingNamespace + " --dry-run", names(teamNamespace, oneTeam)},
	{asOwner, "doctor -n ns-0", hasSize("that you can see: %d\n")},
	{asAdmin, "doctor", hasSize("is Stalled (namespaces checked: %d,")},
	{asAdmin, "backup", names(anyNamespace, counting(func(i int) bool { return isFurnished(i) || isOwned(i) }))},
	{asOwner, "import hnc --local -f " + hncFile, names(anyNamespace, wholeTree)},
	{asOwner, "version", names("kubectl copse version", just(1))},
	{asOwner, "__complete tree ns-", names(anyNamespace, wholeTree)},
}

// names checks how many different texts in the output match a pattern.
func names(pattern string, want amount) func(string, int) error {
	compiled := regexp.MustCompile(pattern)
	return func(output string, size int) error {
		return expect("different matches of "+pattern, len(sets.New(compiled.FindAllString(output, -1)...)), want(size))
	}
}

// hasSize checks that the output has a text with the tree's size in it.
func hasSize(format string) func(string, int) error {
	return func(output string, size int) error {
		want := fmt.Sprintf(format, size)
		return expect(fmt.Sprintf("has %q", want), strings.Contains(output, want), true)
	}
}

func (c commandCase) asCase() scaleCase {
	return scaleCase{fmt.Sprintf("`%s`, %s", c.line, c.who), c.once, slices.Contains(fixedLines, c.line)}
}

func (c commandCase) once(ctx context.Context, g *grove) (milliseconds float64, err error) {
	if strings.Contains(c.line, snapshotFile) && !g.hasSnapshot {
		if _, err := g.plugin(ctx, asOwner, saveTeam+" "+snapshotFile); err != nil {
			return 0, err
		}
		g.hasSnapshot = true
	}
	start := time.Now()
	output, err := g.plugin(ctx, c.who, c.line)
	milliseconds = millisecondsSince(start)
	if err != nil {
		return 0, err
	}
	if err := c.isComplete(output, g.size); err != nil {
		return 0, fmt.Errorf("%w, in:\n%.1000s", err, output)
	}
	return milliseconds, nil
}

// plugin runs the real program in the cluster's folder, and returns its standard output.
func (g *grove) plugin(ctx context.Context, who caller, line string) (string, error) {
	// The context goes second, because completion takes the last argument for the word that is being typed.
	first, rest, _ := strings.Cut(line, " ")
	command := exec.CommandContext(ctx, filepath.Join(g.Root, "bin", "kubectl-copse"), strings.Fields(first+" --context="+string(who)+" "+rest)...)
	command.Dir, command.Env = g.Dir, append(os.Environ(), "KUBECONFIG="+g.callersFile(), "KUBECACHEDIR="+filepath.Join(g.Dir, "cache"))
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		// A command's error comes last, and doctor gives its findings on the standard output.
		return "", fmt.Errorf("%w:\n%.2000s\n%s", err, &stdout, stderr.Bytes()[max(0, stderr.Len()-1000):])
	}
	return stdout.String(), nil
}

// writeInputs writes a release with a pod for each furnished namespace, and the tree with its quotas as HNC would have it.
func (g *grove) writeInputs(context.Context) error {
	const (
		pod    = "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: new}, spec: {containers: [{name: app, image: app, resources: {requests: {cpu: 1, memory: 1Mi}}}]}}\n"
		anchor = "---\n{apiVersion: hnc.x-k8s.io/v1alpha2, kind: SubnamespaceAnchor, metadata: {namespace: %s, name: %s}}\n"
		quota  = "---\n{apiVersion: hnc.x-k8s.io/v1alpha2, kind: HierarchicalResourceQuota, metadata: {namespace: %s, name: budget}, spec: {hard: {pods: 10}}}\n"
	)
	var release, hnc []byte
	for i := range g.size {
		if i > 0 {
			hnc = fmt.Appendf(hnc, anchor, parentAt(i), nameAt(i))
		}
		if isFurnished(i) {
			release, hnc = fmt.Appendf(release, pod, nameAt(i)), fmt.Appendf(hnc, quota, nameAt(i))
		}
	}
	return errors.Join(os.WriteFile(filepath.Join(g.Dir, releaseFile), release, 0o600), os.WriteFile(filepath.Join(g.Dir, hncFile), hnc, 0o600))
}
