package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	barWidth = 20
	// namedUsers is how many namespaces a line of the table names. The output of -o has them all.
	namedUsers = 4
)

// quotaReport is one quota that binds a namespace.
type quotaReport struct {
	Namespace   string               `json:"namespace"`
	Name        string               `json:"name"`
	Enforcement v1alpha1.Enforcement `json:"enforcement"`
	// Limits is sorted with the tightest limit first.
	Limits []limitReport `json:"limits"`
}

type limitReport struct {
	Name     corev1.ResourceName `json:"name"`
	Hard     resource.Quantity   `json:"hard"`
	Used     resource.Quantity   `json:"used"`
	Reserved resource.Quantity   `json:"reserved"`
	// Guaranteed is what the quotas above set aside for this quota's subtree.
	Guaranteed *resource.Quantity `json:"guaranteed,omitempty"`
	// UnusedGuarantees is set aside below this quota, and not in use.
	UnusedGuarantees *resource.Quantity `json:"unusedGuarantees,omitempty"`
	// Available is how much more the namespace in question can take.
	Available *resource.Quantity `json:"available,omitempty"`
	// Percent is the share of the limit that is used or reserved. It is 100 or more only if nothing is left.
	Percent int `json:"percent"`
	// Users lists the namespaces that use the limit, the largest first.
	Users []quotaUser `json:"users,omitempty"`
	// UsedElsewhere is the usage of the namespaces that the caller may not see.
	UsedElsewhere *resource.Quantity `json:"usedElsewhere,omitempty"`
}

type quotaUser struct {
	Namespace string            `json:"namespace"`
	Used      resource.Quantity `json:"used"`
}

type quotaOptions struct {
	output                 outputFormat
	takesAll, takesSubtree bool
}

func newQuota(s *session) *cobra.Command {
	var o quotaOptions
	command := &cobra.Command{
		Use:   "quota",
		Short: "Show the quotas that apply to a namespace, and who uses them",
		Long: `Show the TreeQuotas that apply to a namespace, the fullest first, and who uses them. The usage
of namespaces that you cannot see is added up as "elsewhere". Each limit has a bar:

  █   Used.
  ▒   Reserved for writes that are admitted and not yet counted.
  ░   Set aside for guarantees below this quota, and not in use.
  ▪   The unused part of this quota's own guarantee.

For chargeback, use --subtree or -A with -o csv. A row is one namespace's usage of one limit,
without its descendants, in plain units such as cores and bytes. There are no rows for zero
usage. The row "(elsewhere)" adds up the namespaces that you cannot see or that are outside the
subtree. A namespace under two quotas has rows for both, so add up one quota at a time.`,
		Example: `  kubectl copse quota -n shop
  kubectl copse quota -n team-a --subtree
  kubectl copse quota -A -o csv > usage.csv`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(command *cobra.Command, _ []string) error {
			if o.takesAll && o.takesSubtree {
				return usageError(command, errors.New("give -A or --subtree, not both"))
			}
			return o.output.checkWithCSV()
		},
		RunE: s.withCluster(func(ctx context.Context, c *cluster, _ []string) error { return o.run(ctx, s, c) }),
	}
	flags := command.Flags()
	flags.BoolVarP(&o.takesAll, "all-namespaces", "A", false, "List the usage of every namespace that you can see")
	flags.BoolVar(&o.takesSubtree, "subtree", false, "List the usage of each namespace in the subtree")
	o.output.addFlagWithCSV(command)
	return command
}

func (o *quotaOptions) run(ctx context.Context, s *session, c *cluster) error {
	read, draw, top, where := c.quotasBinding, drawQuotas, c.namespace, "namespace "+c.namespace
	if o.takesAll {
		read, draw, top, where = c.quotasBelow, listUsers, "", "any namespace that you can see"
	} else if o.takesSubtree {
		read, draw, where = c.quotasBelow, listUsers, where+" or any namespace below it"
	}
	quotas, err := read(ctx, top)
	switch {
	case err != nil:
		return err
	case o.output == asCSV:
		return writeCSV(s.out, quotas)
	case o.output != forPeople:
		return o.output.print(s.out, map[string][]quotaReport{"quotas": quotas})
	case len(quotas) == 0:
		s.errOut.line("No TreeQuota applies to %s.", where)
	}
	draw(s.out, quotas)
	return nil
}

func (c *cluster) quotasBinding(ctx context.Context, namespace string) ([]quotaReport, error) {
	applied, err := c.appliedQuotas(ctx, namespace)
	if err != nil {
		return nil, fmt.Errorf("listing the quotas that apply to %s: %w", namespace, err)
	}
	if len(applied) == 0 {
		// A misspelt name must not read as a namespace with no limits.
		if _, err := c.kube.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil, notInTree(namespace)
		}
	}
	users, err := c.usersOf(ctx, applied)
	if err != nil {
		return nil, fmt.Errorf("reading who uses the quotas: %w", err)
	}
	reports := []quotaReport{}
	for _, quota := range applied {
		report := reportOn(quota)
		for i := range report.Limits {
			report.Limits[i].split(users[quota.Name])
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, tightestFirst)
	return reports, nil
}

// usersOf splits the usage of some quotas by namespace: all of it for a caller who may read the quota, and otherwise their own part.
// However many quotas the caller may not read, it reads each of their namespaces once.
func (c *cluster) usersOf(ctx context.Context, quotas []v1alpha1.AppliedQuota) (quotaUsers, error) {
	usages, forbidden, err := readEach(ctx, quotas, func(ctx context.Context, quota v1alpha1.AppliedQuota) ([]v1alpha1.QuotaUsage, error) {
		home, name, _ := strings.Cut(quota.Name, ".")
		usage, err := c.copse.QuotaUsages(home).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return []v1alpha1.QuotaUsage{*usage}, nil
	})
	users := usersIn(usages)
	if err != nil || len(forbidden) == 0 {
		return users, err
	}
	mine, err := c.forest(ctx)
	if err != nil {
		return nil, err
	}
	unread, homes, namespaces := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, quota := range forbidden {
		home, _, _ := strings.Cut(quota.Name, ".")
		unread.Insert(quota.Name)
		homes.Insert(home)
	}
	for home := range homes {
		namespaces.Insert(mine.subtree(home).names...)
	}
	applied, _, err := readEach(ctx, sets.List(namespaces), c.appliedQuotas)
	users.addParts(applied, unread)
	return users, err
}

func reportOnSummary(quota v1alpha1.QuotaSummary) quotaReport {
	return reportOn(v1alpha1.AppliedQuota{ObjectMeta: metav1.ObjectMeta{Name: quota.Name}, Status: quota.AppliedQuotaStatus})
}

func reportOn(applied v1alpha1.AppliedQuota) quotaReport {
	report := quotaReport{Enforcement: applied.Status.Enforcement}
	report.Namespace, report.Name, _ = strings.Cut(applied.Name, ".")
	for name, hard := range applied.Status.Hard {
		limit := limitReport{Name: name, Hard: hard, Used: applied.Status.Used[name], Reserved: applied.Status.Reserved[name]}
		limit.Guaranteed = amountOf(applied.Status.Guaranteed, name)
		limit.UnusedGuarantees = amountOf(applied.Status.UnusedGuarantees, name)
		limit.Available = amountOf(applied.Status.Available, name)
		limit.Percent = share(limit.taken(), hard, 100)
		report.Limits = append(report.Limits, limit)
	}
	slices.SortFunc(report.Limits, func(a, b limitReport) int {
		return cmp.Or(cmp.Compare(b.Percent, a.Percent), cmp.Compare(a.Name, b.Name))
	})
	return report
}

// amountOf returns one of the amounts, or nil.
func amountOf(amounts corev1.ResourceList, name corev1.ResourceName) *resource.Quantity {
	if amount, found := amounts[name]; found {
		return &amount
	}
	return nil
}

func (q *quotaReport) title() string {
	if q.Enforcement == v1alpha1.EnforcementStrict {
		return q.Namespace + "/" + q.Name
	}
	return fmt.Sprintf("%s/%s (%s)", q.Namespace, q.Name, q.Enforcement)
}

func tightestFirst(a, b quotaReport) int {
	tightest := func(quota quotaReport) int {
		if len(quota.Limits) == 0 {
			return 0
		}
		return quota.Limits[0].Percent
	}
	return cmp.Or(cmp.Compare(tightest(b), tightest(a)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// share returns part/hard on a scale from 0 to whole. Rounding never makes a partial use look empty or full. A limit of zero is full.
func share(part, hard resource.Quantity, whole int) int {
	if hard.IsZero() {
		return whole
	}
	scaled := int(min(math.Round(part.AsApproximateFloat64()/hard.AsApproximateFloat64()*float64(whole)), math.MaxInt32))
	if part.Cmp(hard) >= 0 || part.IsZero() {
		return scaled
	}
	return min(max(scaled, 1), whole-1)
}

func (l *limitReport) taken() resource.Quantity {
	taken := l.Used.DeepCopy()
	taken.Add(l.Reserved)
	return taken
}

func (l *limitReport) split(users []v1alpha1.NamespaceUsage) {
	rest := l.Used.DeepCopy()
	for _, user := range users {
		if used := user.Used[l.Name]; !used.IsZero() {
			l.Users = append(l.Users, quotaUser{user.Name, used})
			rest.Sub(used)
		}
	}
	slices.SortStableFunc(l.Users, func(a, b quotaUser) int { return b.Used.Cmp(a.Used) })
	if rest.Sign() > 0 {
		l.UsedElsewhere = &rest
	}
}

func (l *limitReport) fraction() string {
	return new(l.taken()).String() + "/" + l.Hard.String()
}

func (l *limitReport) colour(value any) styled {
	switch {
	case l.Percent >= 100, l.Available != nil && l.Available.IsZero():
		return red(value)
	case l.Percent >= 80:
		return yellow(value)
	}
	return green(value)
}

// bar draws what is used, reserved, set aside below, and left of the quota's own guarantee, in that order.
func (l *limitReport) bar() string {
	claimed := l.taken()
	claimed.Add(ptr.Deref(l.UnusedGuarantees, resource.Quantity{}))
	var bar strings.Builder
	var drawn int
	drawUpTo := func(end int, mark string) {
		end = min(max(end, drawn), barWidth)
		bar.WriteString(strings.Repeat(mark, end-drawn))
		drawn = end
	}
	drawUpTo(share(l.Used, l.Hard, barWidth), "█")
	drawUpTo(share(l.taken(), l.Hard, barWidth), "▒")
	drawUpTo(share(claimed, l.Hard, barWidth), "░")
	drawUpTo(share(ptr.Deref(l.Guaranteed, resource.Quantity{}), l.Hard, barWidth), "▪")
	drawUpTo(barWidth, "·")
	return bar.String()
}

func (l *limitReport) usedBy() string {
	var parts []string
	for _, user := range l.Users[:min(len(l.Users), namedUsers)] {
		parts = append(parts, user.Namespace+" "+user.Used.String())
	}
	if more := len(l.Users) - namedUsers; more > 0 {
		parts = append(parts, fmt.Sprintf("%d more", more))
	}
	if l.UsedElsewhere != nil {
		parts = append(parts, "elsewhere "+l.UsedElsewhere.String())
	}
	if !l.Reserved.IsZero() {
		parts = append(parts, "reserved "+l.Reserved.String())
	}
	if l.UnusedGuarantees != nil && !l.UnusedGuarantees.IsZero() {
		parts = append(parts, "set aside "+l.UnusedGuarantees.String())
	}
	if l.Guaranteed != nil {
		parts = append(parts, "guaranteed "+l.Guaranteed.String())
	}
	return strings.Join(parts, ", ")
}

func drawQuotas(out *terminal, quotas []quotaReport) {
	rows := [][]styled{heading("QUOTA", "LIMIT", "USE", "", "TAKEN", "BY")}
	for _, quota := range quotas {
		name := quota.title()
		for _, limit := range quota.Limits {
			rows = append(rows, []styled{
				plain(name), plain(limit.Name), limit.colour(limit.bar()), plain(fmt.Sprintf("%3d%%", limit.Percent)), plain(limit.fraction()), plain(limit.usedBy()),
			})
			name = ""
		}
	}
	if len(quotas) > 0 {
		out.table("", rows)
	}
}
