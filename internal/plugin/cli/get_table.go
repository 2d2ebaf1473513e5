package cli

import (
	"cmp"
	"path"
	"slices"
	"strings"

	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// getTable prints one type's objects from all namespaces as one table, with a column that says where each copy is from. A watch adds rows to it.
type getTable struct {
	*getOptions
	columns []metav1.TableColumnDefinition
	// kindPrefix stands before each name, as in deployment.apps/web. It may be empty.
	kindPrefix string

	widths                map[int]int
	hasHeading, hasCopies bool
}

func newGetTable(o *getOptions, first getResult, hasOtherTypes bool) *getTable {
	t := &getTable{getOptions: o, columns: first.lists[0].columns, widths: map[int]int{}}
	if o.showsEvents {
		t.widths[0] = len(watch.Modified) // the longest event, so that later rows line up
	}
	query := first.query
	if *o.printFlags.HumanReadableFlags.ShowKind || query.isFromCategory || hasOtherTypes && (o.watches || len(query.names) > 0) {
		t.kindPrefix = strings.ToLower(query.mapping.GroupVersionKind.GroupKind().String()) + "/"
	}
	return t
}

// print writes a row for each item. The heading comes before the first row, and again when the first copy adds a column.
func (t *getTable) print(out *terminal, items []getItem) {
	if !t.hasCopies && slices.ContainsFunc(items, func(item getItem) bool { return item.GetLabels()[v1alpha1.InheritedFromLabel] != "" }) {
		t.hasCopies, t.hasHeading = true, false
	}
	var rows [][]styled
	for _, item := range items {
		titles, cells := t.rowOf(item)
		if !t.hasHeading && !*t.printFlags.NoHeaders {
			rows = append(rows, heading(titles...))
		}
		t.hasHeading = true
		rows = append(rows, cells)
	}
	out.continueTable("", rows, t.widths)
}

func (t *getTable) rowOf(item getItem) (titles []string, cells []styled) {
	add := func(title string, value any) {
		titles = append(titles, strings.ToUpper(title))
		cells = append(cells, plain(value))
	}
	if t.showsEvents {
		add("Event", item.event)
	}
	add("Namespace", item.GetNamespace())
	for i, column := range t.columns {
		if column.Priority == 0 || outputFormat(*t.printFlags.OutputFormat) == asWideTable {
			add(column.Name, t.cellOf(item, i))
		}
	}
	held := item.GetLabels()
	if t.hasCopies {
		add("Inherited from", held[v1alpha1.InheritedFromLabel])
	}
	for _, key := range *t.printFlags.HumanReadableFlags.ColumnLabels {
		add(path.Base(key), held[key])
	}
	if *t.printFlags.HumanReadableFlags.ShowLabels {
		add("Labels", cmp.Or(labels.Set(held).String(), "<none>"))
	}
	return titles, cells
}

func (t *getTable) cellOf(item getItem, column int) any {
	switch definition := t.columns[column]; {
	case column >= len(item.cells) || item.cells[column] == nil:
		return ""
	case definition.Format == "name" && t.kindPrefix != "":
		return t.kindPrefix + item.GetName()
	case definition.Name == "Age" && t.watches: // the row may have been read long before it is printed
		return metatable.ConvertToHumanReadableDateType(item.GetCreationTimestamp())
	}
	return item.cells[column]
}
