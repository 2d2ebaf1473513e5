package cli

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const asCSV outputFormat = "csv"

// quotasBelow reports on every quota that binds top or a namespace below it, with the use of those namespaces. For "" it takes all that the caller may see.
func (c *cluster) quotasBelow(ctx context.Context, top string) ([]quotaReport, error) {
	all, err := c.forest(ctx)
	if err != nil {
		return nil, err
	}
	shown := all
	if top != "" {
		if shown = all.subtree(top); len(shown.names) == 0 {
			return nil, notInTree(top)
		}
	}
	// A MyNamespace lists a quota only where it begins to bind, so the ancestors are needed too.
	reports, homes := map[string]quotaReport{}, sets.New[string]()
	for _, name := range slices.Concat(all.wayUp(top), shown.names) {
		for _, quota := range all.members[name].Status.Quotas {
			reports[quota.Name] = reportOn(v1alpha1.AppliedQuota{ObjectMeta: metav1.ObjectMeta{Name: quota.Name}, Status: quota.AppliedQuotaStatus})
			homes.Insert(reports[quota.Name].Namespace)
		}
	}
	users, err := c.usersOfAll(ctx, sets.KeySet(reports), homes, shown)
	if err != nil {
		return nil, fmt.Errorf("reading who uses the quotas: %w", err)
	}
	sorted := []quotaReport{}
	for _, name := range sets.List(sets.KeySet(reports)) {
		report := reports[name]
		rows := slices.DeleteFunc(users[name], func(row v1alpha1.NamespaceUsage) bool { return !shown.has(row.Name) })
		slices.SortFunc(report.Limits, func(a, b limitReport) int { return strings.Compare(string(a.Name), string(b.Name)) })
		for i := range report.Limits {
			report.Limits[i].Available = nil // it is that of one namespace
			report.Limits[i].split(rows)
		}
		sorted = append(sorted, report)
	}
	return sorted, nil
}

// usersOfAll splits the usage of quotas by namespace. A QuotaUsage has all the rows of its quota. Only
// for a quota whose QuotaUsage the caller may not read does it take the AppliedQuotas of each namespace.
func (c *cluster) usersOfAll(ctx context.Context, quotas, homes sets.Set[string], shown forest) (map[string][]v1alpha1.NamespaceUsage, error) {
	users := map[string][]v1alpha1.NamespaceUsage{}
	if len(quotas) == 0 {
		return users, nil
	}
	usages, err := readEverywhereOr(ctx, sets.List(homes), func(ctx context.Context, namespace string) ([]v1alpha1.QuotaUsage, error) {
		list, err := c.copse.QuotaUsages(namespace).List(ctx, metav1.ListOptions{})
		return list.Items, err
	})
	for _, usage := range usages {
		users[usage.Namespace+"."+usage.Name] = usage.Status.Namespaces
	}
	unread := quotas.Difference(sets.KeySet(users))
	if err != nil || len(unread) == 0 {
		return users, err
	}
	applied, err := readEverywhereOr(ctx, shown.names, c.appliedQuotas)
	for _, item := range applied {
		if unread.Has(item.Name) {
			users[item.Name] = append(users[item.Name], v1alpha1.NamespaceUsage{Name: item.Namespace, Used: item.Status.UsedHere})
		}
	}
	return users, err
}

// listUsers prints a line for each namespace under each limit.
func listUsers(out *terminal, quotas []quotaReport) {
	rows := [][]styled{heading("QUOTA", "LIMIT", "USE", "TAKEN", "NAMESPACE", "USED")}
	for _, quota := range quotas {
		name := quota.title()
		for _, limit := range quota.Limits {
			users := slices.Clone(limit.Users)
			if limit.UsedElsewhere != nil {
				users = append(users, quotaUser{"(elsewhere)", *limit.UsedElsewhere})
			}
			first := []styled{plain(name), plain(limit.Name), limit.colour(limit.bar()), plain(limit.fraction())}
			if len(users) == 0 {
				rows = append(rows, first)
			}
			for _, user := range users {
				rows = append(rows, append(first, plain(user.Namespace), plain(&user.Used)))
				first = []styled{plain(""), plain(""), plain(""), plain("")}
			}
			name = ""
		}
	}
	if len(quotas) > 0 {
		out.table("", rows)
	}
}

// writeCSV writes a row for each namespace that uses a limit.
func writeCSV(out io.Writer, quotas []quotaReport) error {
	rows := [][]string{{"quota_namespace", "quota", "limit", "namespace", "used", "hard"}}
	for _, quota := range quotas {
		for _, limit := range quota.Limits {
			for _, user := range limit.Users {
				rows = append(rows, []string{
					csvText(quota.Namespace), csvText(quota.Name), csvText(string(limit.Name)), csvText(user.Namespace), csvNumber(user.Used), csvNumber(limit.Hard),
				})
			}
		}
	}
	return csv.NewWriter(out).WriteAll(rows)
}

// csvText keeps a spreadsheet from reading text as a formula.
func csvText(text string) string {
	text = printable(text)
	if strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		return "'" + text
	}
	return text
}

// csvNumber writes an amount with no suffix or exponent, so 500m is 0.5 and 1Ki is 1024.
func csvNumber(amount resource.Quantity) string {
	text := amount.AsDec().String()
	if strings.Contains(text, ".") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text
}
