package cli

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

func TestEveryVisibleNamespaceIsDrawnOnceAndSubtreesBridgeGaps(t *testing.T) {
	names := strings.Split("abcdefg", "")
	proptest.Check(t, func(t *rapid.T) {
		parents := map[string]string{}
		for _, name := range names {
			parents[name] = proptest.OneOf(t, "parent", append([]string{"", "", "missing"}, names...)...)
		}
		var visible []v1alpha1.MyNamespace
		var wantAll, wantBelow []string
		for _, name := range names {
			labels := map[string]string{}
			for at, steps := name, 0; at != "" && steps <= len(names); at, steps = parents[at], steps+1 {
				labels[at+v1alpha1.DepthLabelSuffix] = "1"
			}
			if !proptest.OneOf(t, "visible", true, true, false) {
				continue
			}
			visible = append(visible, v1alpha1.MyNamespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Status: v1alpha1.MyNamespaceStatus{Parent: parents[name]}})
			wantAll = append(wantAll, name)
			if labels["a"+v1alpha1.DepthLabelSuffix] != "" {
				wantBelow = append(wantBelow, name)
			}
		}
		f := newForest(visible)
		_, nodes := arrange(f)
		var drawn []string
		for _, node := range nodes {
			drawn = append(drawn, node.Name)
			if node.Parent != parents[node.Name] {
				t.Fatalf("%s is drawn under %s", node.Name, node.Parent)
			}
		}
		slices.Sort(drawn)
		if !slices.Equal(drawn, wantAll) || !slices.Equal(f.subtree("a").names, wantBelow) {
			t.Fatalf("drew %v of %v; below a: %v, want %v", drawn, wantAll, f.subtree("a").names, wantBelow)
		}
	})
}

func TestABarIsFullOnlyIfNothingIsLeft(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		amounts := rapid.SliceOfN(rapid.Int64Range(0, 5000), 3, 3).Draw(t, "hard, used, reserved")
		hard, used, reserved := amounts[0], amounts[1], amounts[2]
		milli := func(n int64) resource.Quantity { return *resource.NewMilliQuantity(n, resource.DecimalSI) }
		limit := limitReport{Hard: milli(hard), Used: milli(used), Reserved: milli(reserved)}
		bar, percent, isFull := limit.bar(), share(limit.taken(), limit.Hard, 100), used+reserved >= hard
		if len([]rune(bar)) != barWidth || strings.Contains(bar, "·") == isFull || percent >= 100 != isFull || strings.Contains(bar, "█") != (used > 0 || hard == 0) {
			t.Fatalf("%s, %d%%", bar, percent)
		}
	})
}

func TestCertificatesAreJudgedAsKubeAPIServerWould(t *testing.T) {
	const host, year = "copse.copse-system.svc", 365 * 24 * time.Hour
	issue := func() []byte {
		chain, _, err := certutil.GenerateSelfSignedCertKey(host, nil, nil) // for a year
		if err != nil {
			t.Fatal(err)
		}
		return chain
	}
	ours, other := issue(), issue()
	for _, c := range []struct {
		bundle, chain []byte
		host          string
		after         time.Duration
		result        result
		want          string
	}{
		{ours, ours, host, 0, resultOK, ""},
		{ours, nil, host, 0, resultOK, ""},
		{nil, ours, host, 0, resultFailed, "spec.caBundle"},
		{other, ours, host, 0, resultFailed, "cannot be verified with spec.caBundle"},
		{ours, ours, "other.svc", 0, resultFailed, "not other.svc"},
		{ours, ours, host, year - 48*time.Hour, resultWarning, "or its CA expires on"},
		{ours, ours, host, 2 * year, resultFailed, "expired"},
		{ours, nil, host, 2 * year, resultFailed, "expired"},
	} {
		found := exam{run: func(context.Context) (string, error) {
			_, err := verifyServing(c.bundle, c.chain, c.host, time.Now().Add(c.after))
			return "", err
		}}.take(t.Context(), readTheLog)
		if found.Result != c.result || !strings.Contains(found.Message, c.want) {
			t.Errorf("got %+v, want %s with %q", found, c.result, c.want)
		}
	}
}
