package binding

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/index"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// objectsPerPolicy is how many objects each policy of a fleet selects.
const objectsPerPolicy = 100

// fleet has ClusterBindingPolicies on one type, so that neither the tree nor the type
// narrows the search. Each selects one app's objects, by a common label and a rare one.
type fleet struct {
	policies []*v1alpha1.BindingPolicy
	objects  map[objects.Key]*object
	keys     []objects.Key
}

func newFleet(items, policies int) fleet {
	f := fleet{objects: map[objects.Key]*object{}}
	for i := range policies {
		f.policies = append(f.policies, &v1alpha1.BindingPolicy{Spec: v1alpha1.BindingPolicySpec{Downsync: []v1alpha1.DownsyncClause{{ObjectSelector: v1alpha1.ObjectSelector{
			APIGroup: new(""), Resources: []string{"pods"},
			ObjectSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"app": fmt.Sprint("app-", i), "env": "prod"}}},
		}}}}})
	}
	random := rand.New(rand.NewPCG(1, 0))
	for i := range items {
		key := objects.Key{Namespace: fmt.Sprint("team-", random.IntN(items/objectsPerPolicy)), Name: fmt.Sprint("web-", i)}
		f.keys, f.objects[key] = append(f.keys, key), &object{
			ResourceVersion: "1", Facts: facts{uid: types.UID(key.Name)},
			Labels: map[string]string{"app": fmt.Sprint("app-", i/objectsPerPolicy), "env": "prod", "tier": "web"},
		}
	}
	return f
}

// resolvedFleet is the engine without its queues.
type resolvedFleet struct {
	sink    watches.Sink[*object]
	touched []*followed
}

func (f fleet) resolve(b *testing.B) *resolvedFleet {
	b.StopTimer() // the forest and the parsed policies are there before the objects are listed
	result := &resolvedFleet{}
	forest := forest.New("copse-system", func(forest.Change) {})
	index := index.New(forest, func(_ schema.GroupResource, sink watches.Sink[*object]) (stop func()) {
		result.sink = sink
		return func() {}
	}, index.Options{})
	for i := range len(f.objects) / objectsPerPolicy {
		name := fmt.Sprint("team-", i)
		forest.Set(objects.Key{Name: name}, &tree.Namespace{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: ""}}, 1)
	}
	resolvers := make([]*resolver, len(f.policies))
	for i, policy := range f.policies {
		var err error
		if resolvers[i], err = newResolver(policy); err != nil {
			b.Fatal(err)
		}
	}
	b.StartTimer()
	for _, r := range resolvers {
		next := &followed{resolver: r}
		next.selection = index.Select(r.policy, r.clauses, func() { result.touched = append(result.touched, next) })
	}
	result.sink.Replace(watches.List[*object]{Type: objects.Type{GroupVersionResource: pods.WithVersion("v1"), Namespaced: true}, Items: f.objects, Revision: 1})
	result.publish(b)
	return result
}

func (r *resolvedFleet) publish(b *testing.B) {
	if len(r.touched) == 0 {
		b.Fatal("no policy was touched")
	}
	for _, f := range r.touched {
		changes, states, _ := f.selection.Drain()
		f.update(changes, states)
		if status, _ := f.status(resolutionInputs{}); status.ObjectCount != objectsPerPolicy {
			b.Fatalf("a policy selects %d objects", status.ObjectCount)
		}
	}
	r.touched = r.touched[:0]
}

func atBothSizes(b *testing.B, run func(*testing.B, fleet)) {
	for _, policies := range []int{100, 1000} {
		b.Run(fmt.Sprintf("objects=%d,policies=%d", policies*objectsPerPolicy, policies), func(b *testing.B) {
			run(b, newFleet(policies*objectsPerPolicy, policies))
		})
	}
}

// BenchmarkResolve goes from the list of objects to every policy's sorted objects and digest.
func BenchmarkResolve(b *testing.B) {
	atBothSizes(b, func(b *testing.B, f fleet) {
		var resolved *resolvedFleet
		for b.Loop() {
			resolved = f.resolve(b)
		}
		b.ReportMetric(float64(liveHeap())/1e6, "heap-MB")
		runtime.KeepAlive(resolved)
	})
}

// BenchmarkEvent goes from a new version of an object to its policy's new resolution. Both sizes hold and edit the same objects.
func BenchmarkEvent(b *testing.B) {
	for _, policies := range []int{100, 1000} {
		b.Run(fmt.Sprint("policies=", policies), func(b *testing.B) {
			f := newFleet(100_000, policies)
			resolved := f.resolve(b)
			for version := 2; b.Loop(); version++ {
				key := f.keys[version*101%(100*objectsPerPolicy)]
				next := *f.objects[key]
				next.ResourceVersion = strconv.Itoa(version)
				resolved.sink.Set(key, &next, uint64(version))
				resolved.publish(b)
			}
		})
	}
}
