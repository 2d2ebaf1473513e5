package membership

import (
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestATerminatingNamespaceIsReportedOnceAndOnlyAboveItself(t *testing.T) {
	host := fake.NewClientset(&corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: "leaf"},
		Status: corev1.NamespaceStatus{Conditions: []corev1.NamespaceCondition{
			{Type: corev1.NamespaceFinalizersRemaining, Status: corev1.ConditionTrue, Message: "held"},
		}},
	})
	e := &Engine{Config: Config{Host: host}}
	e.Forest = forest.New("copse-system", func(change forest.Change) { e.trackTerminations(change.Below) })
	e.initTerminations()
	deleted := new(metav1.NewTime(time.Now().Add(-time.Minute)))
	// put takes a namespace's name and then its ancestors, nearest first.
	put := func(created time.Time, deleted *metav1.Time, path ...string) {
		labels := map[string]string{v1alpha1.ParentLabel: append(path, "")[1]}
		for depth, name := range path {
			labels[name+v1alpha1.DepthLabelSuffix] = strconv.Itoa(depth)
		}
		namespace := &tree.Namespace{Name: path[0], Labels: labels, CreationTimestamp: metav1.NewTime(created), DeletionTimestamp: deleted}
		e.Forest.Set(objects.Key{Name: path[0]}, namespace, 1)
	}
	expect := func(readable, want string) {
		t.Helper()
		var mine []v1alpha1.MyNamespace
		for name := range strings.FieldsSeq(readable) {
			mine = append(mine, v1alpha1.MyNamespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
		e.addTerminating(mine)
		var got []string
		for _, item := range mine {
			for _, entry := range item.Status.Terminating {
				got = append(got, item.Name+">"+entry.Name+":"+entry.HeldBy)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("a reader of %s is told %q; want %q", readable, got, want)
		}
	}
	old := time.Now().Add(-time.Hour)
	put(old, nil, "root")
	put(old, nil, "other", "root")
	put(old, nil, "team", "root")
	put(old, nil, "mid", "team", "root")
	put(old, deleted, "leaf", "mid", "team", "root")
	expect("root team mid leaf", "leaf>leaf:")
	if err := e.explainTermination(t.Context(), "leaf"); err != nil {
		t.Fatal(err)
	}
	expect("root team mid", "mid>leaf:held")
	expect("root other", "")

	put(old, deleted, "mid", "team", "root")
	expect("root team", "team>leaf:held team>mid:")
	e.Forest.Delete(objects.Key{Name: "mid"}, nil, 1)
	expect("root team", "team>leaf:held")
	put(time.Now(), nil, "mid", "other", "root")
	expect("other mid", "")
	e.Forest.Delete(objects.Key{Name: "mid"}, nil, 1)

	e.Forest.Delete(objects.Key{Name: "team"}, nil, 1)
	put(time.Now(), nil, "team", "other", "root")
	expect("other team", "")
	expect("root", "root>leaf:held")

	e.Forest.Delete(objects.Key{Name: "leaf"}, nil, 1)
	expect("root", "")
	if left := len(e.terminations.byName) + len(e.terminations.below); left > 0 || len(host.Actions()) != 1 {
		t.Errorf("%d entries are left, and the cluster got %d requests; want 0 and 1", left, len(host.Actions()))
	}
}
