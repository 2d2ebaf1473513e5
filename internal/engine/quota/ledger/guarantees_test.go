package ledger

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/guarantees"
	"copse.dev/copse/internal/core/tree"
)

// spelledForest is the tree of belowAcme.
type spelledForest struct{}

func (spelledForest) Path(name string) []string     { return belowAcme(name) }
func (spelledForest) Position(string) tree.Position { return tree.Position{} }

// guaranteeing is a count that knows of one guarantee.
func (o objects) guaranteeing(top, guaranteed string, revision uint64) Count {
	count := o.at(revision)
	layout := guarantees.Arrange("acme", []guarantees.Guarantee{{Home: top, Top: top, Amounts: amounts(guaranteed)}}, nil, belowAcme)
	count.Below = Below{Layout: layout, Digest: top + guaranteed, Guarantors: &Guarantors{}, Forest: spelledForest{}}
	count.UsedIn = func(parts []guarantees.Part) (used []corev1.ResourceList) {
		for _, part := range parts {
			total := corev1.ResourceList{}
			for key, object := range o {
				if slices.Contains(belowAcme(namespaceOf(key)), part.Top) {
					AddTo(total, object.Usage)
				}
			}
			used = append(used, total)
		}
		return used
	}
	return count
}

func TestOthersWritesInFlightKeepNoGuaranteedWriteOut(t *testing.T) {
	for name, hard := range map[string]string{"by their room": "pods=20", "by their number": "pods=1M"} {
		draft := admit(t, budget(hard), objects{}.guaranteeing("a-prod", "pods=10", 10))
		for _, namespace := range []string{"a-x", "a-y", "b", "c", "d", "e"} {
			if _, last := flood(draft, namespace, "pods=1", 300); last == nil {
				t.Fatalf("%s: %s was never held up", name, namespace)
			}
		}
		if admitted, last := flood(draft, "a-prod", "pods=1", 11); admitted != 10 {
			t.Errorf("%s: %d of the 10 guaranteed pods were admitted, and the last got %v", name, admitted, last)
		}
	}
}

func TestAReplicaThatIsBehindMakesAGuaranteedWriteWait(t *testing.T) {
	full := objects{"dev/web": seen("web", 9, "pods=7")}
	record := admit(t, budget("pods=10"), full.guaranteeing("prod", "pods=3", 10)).Record
	behind := Open(record, "pods", objects{}.guaranteeing("prod", "pods=3", 8))
	for namespace, want := range map[string]error{"prod": ErrUncounted, "dev": ErrExceeded} {
		if _, err := flood(behind, namespace, "pods=1", 1); !errors.Is(err, want) {
			t.Errorf("%s got %v, want %v", namespace, err, want)
		}
	}

	// Only a bookmark has taken the other replica further.
	record.Accounts["pods"].Contents = "same"
	level := full.guaranteeing("prod", "pods=3", 9)
	level.Contents = "same"
	if admitted, err := flood(Open(record, "pods", level), "prod", "pods=1", 4); admitted != 3 {
		t.Errorf("%d of 3 were admitted, and the last got %v", admitted, err)
	}
}

func TestPodsAndClaimsFillOneGuaranteeTogether(t *testing.T) {
	const claimsType = "resourceclaims.resource.k8s.io"
	gpus := func(count int) string { return fmt.Sprint("requests.example.com/gpu=", count) }
	pods, claims := objects{"prod/web": seen("web", 3, gpus(1))}, objects{"prod/claim": seen("claim", 4, gpus(2))}
	open := func(record *Record, pods objects, podsAt, claimsAt uint64) *Draft {
		return OpenPair(record, "pods", pods.guaranteeing("prod", gpus(4), podsAt), claimsType, claims.guaranteeing("prod", gpus(4), claimsAt))
	}
	record := open(budget(gpus(8)), pods, 10, 10).Record
	if got := spell(record.Unused()); got != gpus(1) {
		t.Fatalf("%q is unused, want one", got)
	}
	// A count of the pods alone would take the claim's devices to be unused.
	if alone := open(record, objects{}, 11, 9); alone.Changed || spell(alone.Record.Unused()) != gpus(1) {
		t.Errorf("a replica that is behind in the claims changed the record: %q is unused", spell(alone.Record.Unused()))
	}
	if got := spell(open(record, objects{}, 11, 10).Record.Unused()); got != gpus(2) {
		t.Errorf("%q is unused once the pod is gone, want two", got)
	}
}
