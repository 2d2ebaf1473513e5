package cli

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// maxColumnWidth keeps one huge cell, such as a subject's name, from padding every other row to its length.
const maxColumnWidth = 300

func plain(value any) styled { return styled{value: value} }

func heading(titles ...string) []styled {
	row := make([]styled, len(titles))
	for i, title := range titles {
		row[i] = bold(title)
	}
	return row
}

// table writes rows in columns. A tabwriter would count the colours' bytes as width.
func (t *terminal) table(indent string, rows [][]styled) {
	t.continueTable(indent, rows, map[int]int{})
}

// continueTable is table for rows that follow others. It widens the columns in widths as needed.
func (t *terminal) continueTable(indent string, rows [][]styled, widths map[int]int) {
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], min(widthOf(cell), maxColumnWidth))
		}
	}
	for _, row := range rows {
		format, args := "%s", []any{indent}
		for i, cell := range row {
			if widths[i] > 0 {
				format, args = format+"%v%*s", append(args, cell, max(widths[i]-widthOf(cell), 0)+3, "")
			}
		}
		t.line(format, args...)
	}
}

func widthOf(cell styled) int { return utf8.RuneCountInString(fmt.Sprint(plain(cell.value))) }

// byCondition colours a value as Ready, Reconciling or Stalled.
func byCondition(condition string, value any) styled {
	switch condition {
	case v1alpha1.ConditionReady:
		return green(value)
	case v1alpha1.ConditionStalled:
		return red(value)
	}
	return yellow(value)
}

// objectName formats an object as kubectl takes it, such as deployments.apps/web. With an empty name it formats just the type.
func objectName(group, resource, name string) string {
	return strings.TrimSuffix(schema.GroupResource{Group: group, Resource: resource}.String()+"/"+name, "/")
}
