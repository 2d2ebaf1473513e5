package membership

import (
	"slices"
	"testing"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestRightsThatAMoveTakes(t *testing.T) {
	const none = "-"
	parents := map[string]string{"acme": "", "team": "acme", "shop": "team", "cart": "team", "ops": "acme", "other": "", "guest": "other", "orphan": "gone", "plain": none}
	locate := func(moving, parent string) tree.Position {
		return forest.New("copse-system").Rules().Locate(moving, func(name string) *tree.Namespace {
			label, exists := parents[name]
			if name == moving {
				label = parent
			}
			if !exists {
				return nil
			}
			if label == none {
				return &tree.Namespace{Name: name}
			}
			return &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: label}}
		})
	}
	const clusterWide = ""
	for _, c := range []struct {
		moving, to string
		want       []string
	}{
		{"shop", "cart", []string{"team"}},
		{"shop", "ops", []string{"acme"}},
		{"shop", "acme", []string{"acme"}},
		{"shop", "guest", []string{"acme", "guest"}},
		{"acme", "guest", []string{"acme", "guest"}},
		{"plain", "team", []string{"team", "plain"}},
		{"shop", "", []string{clusterWide}},
		{"shop", none, []string{clusterWide}},
		{"shop", "gone", []string{clusterWide}},
		{"shop", "plain", []string{clusterWide}},
		{"shop", "orphan", []string{clusterWide}},
		{"orphan", "team", []string{clusterWide}},
	} {
		if got := rightsToMove(locate(c.moving, parents[c.moving]), locate(c.moving, c.to)); !slices.Equal(got, c.want) {
			t.Errorf("%s under %q: got %q, want %q", c.moving, c.to, got, c.want)
		}
	}
}
