package cli

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const asCSV outputFormat = "csv"

// quotasBelow reports on every quota that binds top or a namespace below it, with the use of those namespaces. For "" it takes all that the caller may see.
func (c *cluster) quotasBelow(ctx context.Context, top string) ([]quotaReport, error) {
	shown, err := c.subtreeOrForest(ctx, top)
	if err != nil {
		return nil, err
	}
	reports, homes := map[string]quotaReport{}, sets.New[string]()
	for _, name := range shown.names {
		for _, quota := range shown.members[name].Status.Quotas {
			reports[quota.Name] = reportOnSummary(quota)
			homes.Insert(reports[quota.Name].Namespace)
		}
	}
	users, err := c.usersOfAll(ctx, sets.KeySet(reports), homes, shown, top == "")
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
func (c *cluster) usersOfAll(ctx context.Context, quotas, homes sets.Set[string], shown forest, isWholeForest bool) (quotaUsers, error) {
	if len(quotas) == 0 {
		return nil, nil
	}
	usages, err := readIn(ctx, sets.List(homes), isWholeForest, c.quotaUsages)
	users := usersIn(usages)
	unread := quotas.Difference(sets.KeySet(users))
	if err != nil || len(unread) == 0 {
		return users, err
	}
	applied, err := readIn(ctx, shown.names, isWholeForest, c.appliedQuotas)
	users.addParts(applied, unread)
	return users, err
}

// readIn lists in some namespaces. It tries one cluster-wide list only for the whole forest: for a subtree, that would read all the other trees too.
func readIn[T any](ctx context.Context, namespaces []string, isWholeForest bool, list func(context.Context, string) ([]T, error)) ([]T, error) {
	if isWholeForest {
		return readEverywhereOr(ctx, namespaces, list)
	}
	items, _, err := readEach(ctx, namespaces, list)
	return items, err
}

// quotaUsers has the usage of each quota by namespace, under the name of the quota's AppliedQuotas.
type quotaUsers map[string][]v1alpha1.NamespaceUsage

func usersIn(usages []v1alpha1.QuotaUsage) quotaUsers {
	users := quotaUsers{}
	for _, usage := range usages {
		users[usage.Namespace+"."+usage.Name] = usage.Status.Namespaces
	}
	return users
}

// addParts adds what each namespace takes of the unread quotas, whose QuotaUsage the caller may not read.
func (users quotaUsers) addParts(applied []v1alpha1.AppliedQuota, unread sets.Set[string]) {
	for _, item := range applied {
		if unread.Has(item.Name) {
			users[item.Name] = append(users[item.Name], v1alpha1.NamespaceUsage{Name: item.Namespace, Used: item.Status.UsedHere})
		}
	}
}

// usersAndRest returns the limit's users, and one more for the usage elsewhere, so that they add up to Used. No namespace can have that user's name.
func (l *limitReport) usersAndRest() []quotaUser {
	if l.UsedElsewhere == nil {
		return l.Users
	}
	return append(slices.Clone(l.Users), quotaUser{"(elsewhere)", *l.UsedElsewhere})
}

// listUsers prints a line for each namespace under each limit.
func listUsers(out *terminal, quotas []quotaReport) {
	rows := [][]styled{heading("QUOTA", "LIMIT", "USE", "TAKEN", "NAMESPACE", "USED")}
	for _, quota := range quotas {
		name := quota.title()
		for _, limit := range quota.Limits {
			users := limit.usersAndRest()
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

// writeCSV writes a row for each namespace that uses a limit, and one for the usage elsewhere.
func writeCSV(out io.Writer, quotas []quotaReport) error {
	rows := [][]string{{"quota_namespace", "quota", "limit", "namespace", "used", "hard"}}
	for _, quota := range quotas {
		for _, limit := range quota.Limits {
			for _, user := range limit.usersAndRest() {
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
