package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/selector"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// column is one column of kubectl get.
type column[T any] struct {
	metav1.TableColumnDefinition
	cell func(T) any
}

func text[T any](name, description string, cell func(T) string) column[T] {
	return column[T]{
		metav1.TableColumnDefinition{Name: name, Type: "string", Description: description},
		func(object T) any { return cmp.Or(cell(object), "<none>") },
	}
}

func number[T any](name, description string, cell func(T) int) column[T] {
	return column[T]{
		metav1.TableColumnDefinition{Name: name, Type: "integer", Description: description},
		func(object T) any { return int64(cell(object)) },
	}
}

// wide shows the column only with -o wide.
func (c column[T]) wide() column[T] {
	c.Priority = 1
	return c
}

func nameColumn[T metav1.Object]() column[T] {
	name := text("Name", "The object's name.", T.GetName)
	name.Format = "name"
	return name
}

func ageColumn[T metav1.Object]() column[T] {
	return text("Age", "Time since creation.", func(o T) string { return metatable.ConvertToHumanReadableDateType(o.GetCreationTimestamp()) })
}

type table[T runtime.Object] []column[T]

// newTable returns a kind's table: its own columns, and the Name, Ready, Reason, Age and Message that every kind with conditions has.
func newTable[T conditions.Object](own []column[T]) table[T] {
	ready := func(object T) metav1.Condition {
		return *cmp.Or(meta.FindStatusCondition(object.GetProgress().Conditions, v1alpha1.ConditionReady), &metav1.Condition{})
	}
	columns := slices.Concat([]column[T]{nameColumn[T]()}, own, []column[T]{
		text("Ready", "The Ready condition.", func(o T) string { return string(ready(o).Status) }),
		text("Reason", "The reason of the Ready condition.", func(o T) string { return ready(o).Reason }),
		ageColumn[T](),
		text("Message", "The message of the Ready condition.", func(o T) string { return ready(o).Message }).wide(),
	})
	slices.SortStableFunc(columns, func(a, b column[T]) int { return cmp.Compare(a.Priority, b.Priority) })
	return columns
}

// ConvertToTable implements rest.TableConvertor.
func (t table[T]) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	result := &metav1.Table{}
	if list, ok := object.(metav1.ListInterface); ok {
		result.Continue, result.RemainingItemCount = list.GetContinue(), list.GetRemainingItemCount()
	}
	if common, err := meta.CommonAccessor(object); err == nil {
		result.ResourceVersion = common.GetResourceVersion()
	}
	if options, ok := options.(*metav1.TableOptions); !ok || !options.NoHeaders {
		for _, c := range t {
			result.ColumnDefinitions = append(result.ColumnDefinitions, c.TableColumnDefinition)
		}
	}
	var err error
	result.Rows, err = metatable.MetaToTableRow(object, func(item runtime.Object, _ metav1.Object, _, _ string) ([]any, error) {
		row, ok := item.(T)
		if !ok {
			return nil, fmt.Errorf("no table for %T", item)
		}
		if err := view.Abandoned(ctx); err != nil {
			return nil, err
		}
		cells := make([]any, len(t))
		for i, c := range t {
			cells[i] = c.cell(row)
		}
		return cells, nil
	})
	return result, err
}

// brief joins the names of the first few items for a table cell, and counts the rest.
func brief[T any](items []T, name func(T) string) string {
	const shown = 4
	var parts []string
	for _, item := range items[:min(len(items), shown)] {
		parts = append(parts, name(item))
	}
	if len(items) > shown {
		parts = append(parts, fmt.Sprintf("+%d more", len(items)-shown))
	}
	return strings.Join(parts, ",")
}

func itself(name string) string { return name }

// selectedTypes names the types that a check or a policy selects from.
func selectedTypes[T conditions.Object](object T) string {
	selectors, _ := selector.InSpec(object)
	resources := sets.New[string]()
	for _, s := range selectors {
		for _, resource := range selector.Resources(*s) {
			resources.Insert(resource.Resource)
		}
	}
	return brief(sets.List(resources), itself)
}
