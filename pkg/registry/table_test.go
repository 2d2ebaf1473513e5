package registry

import (
	"context"
	"testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestATableStopsWhenItsCallerLeaves(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	var rows int
	columns := table[*v1alpha1.MyNamespace]{number("Row", "", func(*v1alpha1.MyNamespace) int {
		rows++
		leave()
		return rows
	})}
	if _, err := columns.ConvertToTable(ctx, &v1alpha1.MyNamespaceList{Items: make([]v1alpha1.MyNamespace, 10)}, nil); err == nil || rows != 1 {
		t.Errorf("got %v after %d rows", err, rows)
	}
}
