package counter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

const size corev1.ResourceName = "a.b/size"

// sized is a cluster whose pods have a size, with a set of counters that hears of its changes only when told to.
type sized struct {
	*Set
	pods     *counter
	revision uint64
	sizes    map[objects.Key]int64
	// history has every object's size at each revision, and unseen the events that the counter has yet to get.
	history map[uint64]map[objects.Key]int64
	unseen  []func()
	// listed has the namespaces that were read.
	listed []string
	isDown bool
}

func newSized() *sized {
	s := &sized{pods: newAcmeCounter(), revision: 10, sizes: map[objects.Key]int64{}, history: map[uint64]map[objects.Key]int64{}}
	s.pods.watch.Type.GroupVersionResource = accounting.Pods.WithVersion("v1")
	s.pods.measure = func(measurerKey) {}
	s.Set = NewSet(s.pods.forest, nil, s, ledger.NewEtcd(nil, "", nil).Guarantors, func(Change) {})
	s.counters[accounting.Pods] = s.pods
	place(s.forest, "guest", "", 4)
	return s
}

func sizeQuota(namespace, target string) ledger.Quota {
	quota := budget(namespace, corev1.ResourceList{size: resource.MustParse("99")})
	quota.Target, quota.Measures = target, []v1alpha1.Measure{{Name: size, Resource: "pods", Expression: "object.size"}}
	return quota
}

// write sets a pod's size or, given zero, deletes it.
func (s *sized) write(key objects.Key, size int64) {
	s.revision++
	revision, item := s.revision, &Object{UID: types.UID(key.String()), Revision: s.revision, Facts: accounting.Counted(accounting.Pods)}
	s.sizes[key] = size
	event := func() { s.pods.Set(key, item, revision) }
	if size == 0 {
		delete(s.sizes, key)
		event = func() { s.pods.Delete(key, item, revision) }
	}
	s.history[revision], s.unseen = maps.Clone(s.sizes), append(s.unseen, event)
}

func (s *sized) see(most int) {
	for ; most > 0 && len(s.unseen) > 0; most-- {
		s.unseen[0]()
		s.unseen = s.unseen[1:]
	}
}

// List gives pages of at most two pods.
func (s *sized) List(_ context.Context, _ schema.GroupVersionResource, namespace string, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	if s.isDown {
		return nil, errors.New("no answer")
	}
	s.listed = append(s.listed, namespace)
	at, after, _ := strings.Cut(options.Continue, "/")
	revision := objects.Revision(at)
	if revision == 0 {
		revision = s.revision
	}
	page := &unstructured.UnstructuredList{}
	for _, key := range slices.SortedFunc(maps.Keys(s.history[revision]), func(a, b objects.Key) int { return strings.Compare(a.Name, b.Name) }) {
		if key.Namespace != namespace || key.Name <= after || options.FieldSelector != "" && options.FieldSelector != "metadata.name="+key.Name {
			continue
		}
		if len(page.Items) == 2 {
			page.SetContinue(strconv.FormatUint(revision, 10) + "/" + page.Items[1].GetName())
			break
		}
		page.Items = append(page.Items, unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": key.Name}, "size": s.history[revision][key]}})
	}
	return page, nil
}

func (s *sized) turn(quota ledger.Quota) error {
	return s.measureSome(context.Background(), measurerKey{accounting.Pods, quota.UID, quota.Namespace})
}

func (s *sized) catchUp(quota ledger.Quota) (count ledger.Count, err error) {
	s.see(len(s.unseen))
	s.pods.count(quota)
	for err == nil && s.pods.measurers[quota.UID].hasWork() {
		err = s.turn(quota)
	}
	return s.pods.count(quota), err
}

// leastSince gives the smallest size that a pod has had at a revision or since.
func (s *sized) leastSince(key objects.Key, revision uint64) int64 {
	least := s.history[revision][key]
	for ; revision <= s.revision; revision++ {
		least = min(least, s.history[revision][key])
	}
	return least
}

func TestMeasuresNeverClaimARevisionThatTheyHaveNotReached(t *testing.T) {
	quota := sizeQuota("acme", "")
	proptest.Check(t, func(t *rapid.T) {
		s, moves := newSized(), uint64(10)
		isMember := func(key objects.Key) bool { return s.forest.Path(key.Namespace)[0] == "acme" }
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				namespace := proptest.OneOf(t, "namespace", "shop", "guest")
				for _, name := range rapid.SliceOfN(rapid.IntRange(0, 4), 1, 5).Draw(t, "pods") {
					s.write(objects.Key{Namespace: namespace, Name: fmt.Sprint(name)}, rapid.Int64Range(0, 9).Draw(t, "size"))
				}
			},
			"see":     func(t *rapid.T) { s.see(rapid.IntRange(1, 9).Draw(t, "events")) },
			"measure": func(*rapid.T) { _ = s.turn(quota) }, // it fails only while the cluster is down
			"fail":    func(t *rapid.T) { s.isDown = rapid.IntRange(0, 3).Draw(t, "down") == 0 },
			"move": func(t *rapid.T) {
				moves++
				place(s.forest, "guest", proptest.OneOf(t, "parent", "", "acme"), moves)
			},
			"count": func(t *rapid.T) {
				count := s.pods.count(quota)
				var parts int64
				for key := range s.history[count.Revision] {
					if seen, _ := count.Find(key.String()); isMember(key) {
						var got resource.Quantity
						if seen != nil {
							got = seen.Usage[size]
						}
						if parts += got.Value(); got.Value() < s.leastSince(key, count.Revision) || seen != nil && seen.Revision > count.Revision {
							t.Fatalf("the count at %d has %s as %+v, which has been at least %d since", count.Revision, key, seen, s.leastSince(key, count.Revision))
						}
					}
				}
				if used := count.Used[size]; used.Value() < parts {
					t.Fatalf("the sum is %s, and its parts are %d", &used, parts)
				}
			},
		})
		s.isDown = false
		var want int64
		for key, each := range s.sizes {
			if isMember(key) {
				want += each
			}
		}
		count, err := s.catchUp(quota)
		if used := count.Used[size]; err != nil || used.Value() != want || count.Revision != s.revision {
			t.Fatalf("at rest: got %s at revision %d (%v), want %d at %d", &used, count.Revision, err, want, s.revision)
		}
	})
}

func TestAMeasureReadsOnlyTheSubtreeThatItsQuotaBinds(t *testing.T) {
	for name, c := range map[string]struct {
		quota ledger.Quota
		want  []string
	}{
		"its own":                    {sizeQuota("shop", ""), []string{"shop"}},
		"its target":                 {sizeQuota("acme", "blog"), []string{"blog"}},
		"a target that is not below": {sizeQuota("shop", "guest"), nil},
	} {
		s := newSized()
		for _, namespace := range []string{"acme", "shop", "blog", "guest"} {
			s.write(objects.Key{Namespace: namespace, Name: "a"}, 1)
		}
		if _, err := s.catchUp(c.quota); err != nil || !slices.Equal(s.listed, c.want) {
			t.Errorf("%s: read %v (%v), want %v", name, s.listed, err, c.want)
		}
	}
}

func TestOnlyANewMeasureReadsTheObjectsAgain(t *testing.T) {
	s, quota := newSized(), sizeQuota("shop", "")
	s.write(ParseKey("shop/a"), 3)
	for i, step := range []struct {
		expression  string
		used, reads int
	}{{"object.size", 3, 1}, {"object.size", 3, 1}, {"object.size * 2", 6, 2}} {
		quota.Generation, quota.Measures = int64(i+1), []v1alpha1.Measure{{Name: size, Resource: "pods", Expression: step.expression}}
		count, err := s.catchUp(quota)
		if used := count.Used[size]; err != nil || used.Value() != int64(step.used) || len(s.listed) != step.reads {
			t.Fatalf("generation %d: got %s after %d reads (%v), want %+v", i+1, &used, len(s.listed), err, step)
		}
	}
	if earlier := s.pods.count(sizeQuota("shop", "")); earlier.Revision != 0 {
		t.Errorf("an earlier generation got the count %+v of a later one", earlier.Used)
	}
}

func TestASubtreeThatMovesInIsMeasured(t *testing.T) {
	s := newSized()
	for i := range 5 {
		s.write(objects.Key{Namespace: "guest", Name: fmt.Sprint(i)}, 2)
	}
	s.see(5)
	usage, err := s.UsageIfMoved(t.Context(), sizeQuota("acme", ""), "guest")
	if got := usage["guest"][size]; err != nil || got.Value() != 10 {
		t.Errorf("got %s (%v), want 10", &got, err)
	}
}
