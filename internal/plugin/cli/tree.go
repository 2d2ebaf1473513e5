package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/expiry"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// treeNode is one namespace in the drawing, and in the output of -o.
type treeNode struct {
	Name   string `json:"name"`
	Parent string `json:"parent"`
	// State is the namespace's condition, or nil if Copse reports none.
	State  *v1alpha1.Verdict `json:"state,omitempty"`
	Checks []checkState      `json:"checks,omitempty"`
	Quotas []quotaReport     `json:"quotas,omitempty"`
	// ExpiresAt is when the ttl of its Subnamespace runs out.
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// Stuck are the namespaces that have been terminating for long: this one, or those below it that the caller can no longer read.
	Stuck    []stuckNamespace `json:"stuck,omitempty"`
	Children []*treeNode      `json:"children,omitempty"`

	isTerminating bool
}

func stateOf(status v1alpha1.Progress) v1alpha1.Verdict {
	return v1alpha1.Verdict(conditions.VerdictOf(status))
}

type checkState struct {
	Name      string           `json:"name"`
	State     v1alpha1.Verdict `json:"state"`
	Expected  int32            `json:"expected"`
	Ready     int32            `json:"ready"`
	Abandoned int32            `json:"abandoned"`
}

func newTree(s *session) *cobra.Command {
	var (
		output   outputFormat
		drawsAll bool
	)
	command := &cobra.Command{
		Use:   "tree [NAMESPACE]",
		Short: "Draw the namespaces that you can see, with readiness and quota usage",
		Long: `Draw the namespaces that you can see, with their ReadinessChecks and quota usage.

Each quota appears on the highest namespace that it applies to, with its fullest limit. If a
subnamespace has a ttl, a last column shows the time that is left.

Below the drawing, the command explains whatever is Stalled, and what blocks any namespace that
is stuck terminating. With -o json, those namespaces are under "stuck".`,
		Example: `  kubectl copse tree
  kubectl copse tree team-a
  kubectl copse tree -o json`,
		Args:              arguments(0, 1),
		ValidArgsFunction: s.completeArguments(myNamespaceNames),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			top := cmp.Or(append(args, *s.flags.Namespace)...)
			if drawsAll {
				top = ""
			}
			shown, err := c.subtreeOrForest(ctx, top)
			if err != nil {
				return err
			}
			tops, byLevel := arrange(shown)
			for _, node := range byLevel {
				node.describe(shown)
			}
			markStuck(byLevel, c.stuckIn(ctx, shown))
			if output != forPeople {
				return output.print(s.out, map[string][]*treeNode{"trees": tops})
			}
			s.drawTrees(tops)
			return nil
		}),
	}
	output.addFlag(command)
	command.Flags().BoolVarP(&drawsAll, "all-namespaces", "A", false, "Draw every tree, even if NAMESPACE or -n is given")
	return command
}

// arrange links the namespaces into trees, and returns their top nodes. It also lists all nodes level by level.
func arrange(f forest) (tops, byLevel []*treeNode) {
	tops = []*treeNode{}
	isTop := map[string]bool{}
	for _, name := range f.names {
		// A cycle has no top, so it is cut at its first name.
		way := f.wayUp(name)
		if len(way) == 1 || f.members[way[len(way)-1]].Status.Parent == name && slices.Min(way) == name {
			isTop[name], tops = true, append(tops, &treeNode{Name: name, Parent: f.members[name].Status.Parent})
		}
	}
	byLevel = slices.Clone(tops)
	for i := 0; i < len(byLevel); i++ {
		node := byLevel[i]
		for _, child := range f.children[node.Name] {
			if !isTop[child] {
				node.Children = append(node.Children, &treeNode{Name: child, Parent: node.Name})
			}
		}
		byLevel = append(byLevel, node.Children...)
	}
	return tops, byLevel
}

// describe fills in a node's state, checks and quotas. The server gives a top node its ancestors' quotas too, since those namespaces are not listed.
func (node *treeNode) describe(all forest) {
	status := all.members[node.Name].Status
	node.State = status.Verdict
	node.ExpiresAt = status.ExpiresAt
	node.isTerminating = isReportedBy(all.members[node.Name], node.Name)
	for _, check := range status.Checks {
		node.Checks = append(node.Checks, checkState{check.Name, check.Verdict, check.Expected, check.Ready, check.Abandoned})
	}
	for _, quota := range status.Quotas {
		node.Quotas = append(node.Quotas, reportOnSummary(quota))
	}
	slices.SortFunc(node.Quotas, tightestFirst)
}

// drawing collects the lines of the trees, and the notes beneath them.
type drawing struct {
	rows, notes [][]styled
	unread      int
	hasStuck    bool
}

func (s *session) drawTrees(tops []*treeNode) {
	if len(tops) == 0 {
		s.errOut.line("None of the namespaces that you can see is in a tree. A cluster admin can start a tree with: kubectl copse set-root NAMESPACE.")
		return
	}
	d := drawing{rows: [][]styled{heading("NAMESPACE", "STATE", "CHECKS", "QUOTAS", "")}}
	for _, top := range tops {
		label := top.Name
		if top.Parent != "" {
			label += " (in " + top.Parent + ")"
		}
		d.add(top, label, "")
	}
	s.out.table("", d.rows)
	if len(d.notes) > 0 {
		s.out.line("")
		s.out.table("", d.notes)
	}
	if d.hasStuck {
		s.out.line("%s", stuckCure)
	}
	if d.unread > 0 {
		s.errOut.line("Copse has no state for the namespaces marked ? (%d). If that lasts, run kubectl copse doctor.", d.unread)
	}
}

// add draws a node and all below it. trunk is the prefix of vertical lines to the left of its children.
func (d *drawing) add(node *treeNode, label, trunk string) {
	status := faint("?")
	if node.State == nil {
		d.unread++
	} else {
		status = byCondition(node.State.Condition, node.State.Condition)
		d.noteIfStalled(node.Name, *node.State)
	}
	if node.isTerminating {
		status = yellow("Terminating")
	}
	d.noteStuck(node.Stuck)
	for i := range max(1, len(node.Checks), len(node.Quotas)) {
		row := []styled{plain(label), status, plain(""), plain("")}
		if i < len(node.Checks) {
			check := node.Checks[i]
			row[2] = byCondition(check.State.Condition, fmt.Sprintf("%s: %s, %s", check.Name, check.State.Condition, tally(check.Ready, check.Expected, check.Abandoned)))
			d.noteIfStalled(node.Name+"/"+check.Name, check.State)
		}
		if i < len(node.Quotas) && len(node.Quotas[i].Limits) > 0 {
			quota, limit := node.Quotas[i], node.Quotas[i].Limits[0]
			name := strings.TrimPrefix(quota.Namespace+"/"+quota.Name, node.Name+"/")
			row[3] = limit.colour(fmt.Sprintf("%s: %s %s (%d%%)", name, limit.Name, limit.fraction(), limit.Percent))
		}
		if i == 0 && node.ExpiresAt != nil {
			row = append(row, plain(expiry.TimeLeft(node.ExpiresAt, time.Now())))
			d.rows[0][len(row)-1] = bold("TIME LEFT") // until then the column is empty, and is not drawn
		}
		d.rows = append(d.rows, row)
		label, status = trunk, plain("")
		if len(node.Children) > 0 {
			label += "│"
		}
	}
	for i, child := range node.Children {
		if i < len(node.Children)-1 {
			d.add(child, trunk+"├── "+child.Name, trunk+"│   ")
		} else {
			d.add(child, trunk+"└── "+child.Name, trunk+"    ")
		}
	}
}

func (d *drawing) noteIfStalled(name string, s v1alpha1.Verdict) {
	if s.Condition == v1alpha1.ConditionStalled {
		d.notes = append(d.notes, []styled{red(name), plain(s.Reason + ": " + s.Message)})
	}
}
