package teardown

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

const cleanup = "example.com/cleanup"

// object makes TYPE/NAME, whose UID is its name.
func object(name string, finalizers ...string) Object {
	resource, name, _ := strings.Cut(name, "/")
	return Object{Resource: schema.ParseGroupResource(resource), Name: name, UID: types.UID(name), Finalizers: finalizers}
}

func (o Object) madeBy(owner string) Object {
	o.Owners = append(o.Owners, Owner{types.UID(owner), true})
	return o
}

func (o Object) ownedBy(owner string) Object {
	o.Owners = append(o.Owners, Owner{types.UID(owner), false})
	return o
}

func (o Object) deleted() Object {
	o.IsDeleted = true
	return o
}

func TestWhatIsDeletedNext(t *testing.T) {
	bucket := object("buckets.x.io/b", cleanup)
	read := func(resource string, metadata metav1.ObjectMeta) Object {
		metadata.Name, metadata.UID = "o", "o"
		return ObjectOf(schema.ParseGroupResource(resource), &metadata)
	}
	marked := metav1.ObjectMeta{Labels: map[string]string{v1alpha1.InheritedFromLabel: "top"}, Finalizers: []string{cleanup}}
	derived := marked
	derived.OwnerReferences = []metav1.OwnerReference{{UID: "elsewhere", Controller: new(true)}}
	for name, c := range map[string]struct {
		objects []Object
		holders int
		want    string
	}{
		"Kubernetes' own finalizers":      {[]Object{object("persistentvolumeclaims/c", "kubernetes.io/pvc-protection"), object("pods/p", "batch.kubernetes.io/job-tracking")}, 0, ""},
		"a claim with both sorts":         {[]Object{object("persistentvolumeclaims/c", "kubernetes.io/pvc-protection", cleanup)}, 1, "c"},
		"a copy":                          {[]Object{read("secrets", marked)}, 0, ""},
		"what has a copy's label":         {[]Object{read("pods", derived)}, 1, "o"},
		"an extension with no finalizer":  {[]Object{read("workers.extensions.gardener.cloud", metav1.ObjectMeta{})}, 1, "o"},
		"a child":                         {[]Object{object("subnamespaces.tenancy.copse.dev/s", cleanup)}, 0, ""},
		"a child's lingering record":      {[]Object{object("subnamespaces.tenancy.copse.dev/s", cleanup).deleted()}, 1, ""},
		"a Secret waits":                  {[]Object{object("secrets/s", cleanup), bucket.deleted()}, 2, ""},
		"a Service waits":                 {[]Object{object("services/s", cleanup), bucket}, 2, "b"},
		"a pod's Deployment":              {[]Object{object("deployments.apps/d"), object("replicasets.apps/r").madeBy("d"), object("pods/p", cleanup).madeBy("r")}, 1, "d"},
		"the controller's Deployment":     {[]Object{object("deployments.apps/d"), bucket.madeBy("d")}, 1, "b"},
		"a quota that is named as owner":  {[]Object{object("resourcequotas/q"), bucket.madeBy("q")}, 1, "b"},
		"a maker of controller and all":   {[]Object{object("stacks.x.io/s"), object("deployments.apps/d").madeBy("s"), bucket.madeBy("s")}, 1, "s alone"},
		"a mere owner of the controller":  {[]Object{object("stacks.x.io/s"), object("deployments.apps/d").madeBy("s"), bucket.ownedBy("s")}, 1, "b"},
		"an operator's own resource":      {[]Object{object("argocds.x.io/a", cleanup), object("deployments.apps/d").madeBy("a"), bucket}, 2, "b"},
		"the maker of a Secret":           {[]Object{object("externalsecrets.x.io/e", cleanup), object("secrets/s").madeBy("e"), bucket}, 2, "b"},
		"an owner that is cleaning up":    {[]Object{object("clusters.x.io/c", cleanup).deleted(), bucket.madeBy("c")}, 2, ""},
		"an owner that only waits":        {[]Object{object("clusters.x.io/c", "foregroundDeletion").deleted(), bucket.madeBy("c")}, 1, "b"},
		"a config that waits for its use": {[]Object{object("configs.x.io/c", "in-use.crossplane.io"), bucket, object("secrets/s").madeBy("b")}, 2, "b"},
		"a cycle of owners":               {[]Object{object("buckets.x.io/a", cleanup).madeBy("b"), bucket.madeBy("a")}, 2, "b"},
	} {
		plan := PlanFor(c.objects)
		var deletes []string
		for _, request := range plan.Deletes {
			deletes = append(deletes, request.Name)
			if request.KeepsDependents {
				deletes = append(deletes, "alone")
			}
		}
		if got := strings.Join(deletes, " "); got != c.want || len(plan.Holders) != c.holders {
			t.Errorf("%s: deletes %q and has %d holders; want %q and %d", name, got, len(plan.Holders), c.want, c.holders)
		}
	}
}

// world is a plain model of a namespace with a garbage collector, and with a controller that runs in it. The controller
// serves the finalizers of buckets only while its Deployment and its Secret are there. Other finalizers are served from outside.
type world map[types.UID]Object

func drawWorld(t *rapid.T) world {
	w := world{}
	finalizers := func(label string) []string {
		return proptest.OneOf(t, label, nil, []string{cleanup}, []string{cleanup, "kubernetes.io/pvc-protection"}, []string{"kubernetes.io/pvc-protection"})
	}
	all := []Object{object("stacks.x.io/stack"), object("deployments.apps/controller", finalizers("controller")...), object("secrets/token", finalizers("token")...)}
	if rapid.Bool().Draw(t, "the stack makes the controller") {
		all[1], all[2] = all[1].madeBy("stack"), all[2].madeBy("stack")
	}
	for i := range rapid.IntRange(0, 10).Draw(t, "objects") {
		resource := proptest.OneOf(t, "type", "buckets.x.io", "buckets.x.io", "apps.x.io", "services", "pods", "replicasets.apps", "configmaps")
		next := object(fmt.Sprint(resource, "/o", i), finalizers("finalizers")...)
		owner := proptest.OneOf(t, "owner", all...)
		// A bucket that is made by way of the controller's own pods could not go before them in any order.
		isAvoided := owner.Name == "controller" && resource != "buckets.x.io"
		if rapid.Bool().Draw(t, "is owned") && !isAvoided {
			next.Owners = []Owner{{owner.UID, rapid.Bool().Draw(t, "is controlled")}}
		}
		all = append(all, next)
	}
	for _, o := range all {
		w[o.UID] = o
	}
	return w
}

func (w world) hasController() bool {
	return !slices.ContainsFunc([]types.UID{"controller", "token"}, func(uid types.UID) bool { return w[uid].UID == "" || w[uid].IsDeleted })
}

func (w world) with(matches func(Object) bool) (uids []types.UID) {
	for _, uid := range slices.Sorted(maps.Keys(w)) {
		if matches(w[uid]) {
			uids = append(uids, uid)
		}
	}
	return uids
}

// collect does what Kubernetes does by itself. It never takes off pvc-protection, as if a pod were running.
func (w world) collect() {
	for range len(w) + 1 {
		for uid, o := range w {
			if len(o.Owners) > 0 && w[o.Owners[0].UID].UID == "" {
				o.IsDeleted = true
			}
			w[uid] = o
			if o.IsDeleted && len(o.Finalizers) == 0 {
				delete(w, uid)
			}
		}
	}
}

func (w world) delete(request Delete) {
	w[request.UID] = w[request.UID].deleted()
	for uid, o := range w {
		if request.KeepsDependents && len(o.Owners) > 0 && o.Owners[0].UID == request.UID {
			o.Owners = nil
			w[uid] = o
		}
	}
}

func TestEveryFinalizerIsServedWhileItsControllerIsThere(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		isPending := func(o Object) bool { return slices.Contains(o.Finalizers, cleanup) }
		for range 4 * len(w) {
			plan := PlanFor(slices.Collect(maps.Values(w)))
			if pending := w.with(isPending); len(pending) != len(plan.Holders) {
				t.Fatalf("%v have finalizers, but the holders are %v", pending, plan.Holders)
			} else if len(pending) == 0 {
				return
			}
			for _, request := range plan.Deletes {
				if !request.Holds() && len(w.with(func(o Object) bool { return len(o.Owners) > 0 && o.Owners[0].UID == request.UID })) == 0 {
					t.Fatalf("%s neither holds nor owns anything", request)
				}
				w.delete(request)
			}
			w.collect()
			if buckets := w.with(func(o Object) bool { return isPending(o) && o.Resource.Resource == "buckets" }); len(buckets) > 0 && !w.hasController() {
				t.Fatalf("%v are stranded after %v", buckets, plan.Deletes)
			}
			if due := w.with(func(o Object) bool { return isPending(o) && o.IsDeleted }); len(due) > 0 {
				served := w[proptest.OneOf(t, "served", due...)]
				served.Finalizers = slices.DeleteFunc(slices.Clone(served.Finalizers), func(name string) bool { return name == cleanup })
				w[served.UID] = served
				w.collect()
			}
		}
		t.Fatalf("the namespace is never clear: %v", w)
	})
}

func TestLeavesGoFirstAndSideBySide(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		parents := map[string]string{"0": "outside"}
		for i := range rapid.IntRange(0, 12).Draw(t, "size") {
			parents[fmt.Sprint(i+1)] = fmt.Sprint(rapid.IntRange(0, i).Draw(t, "parent"))
		}
		for len(parents) > 0 {
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(parents)), func(name string) bool {
				return slices.Contains(slices.Collect(maps.Values(parents)), name)
			})
			if got := Leaves(parents); !slices.Equal(got, want) {
				t.Fatalf("the leaves of %v are %v; want %v", parents, got, want)
			}
			delete(parents, proptest.OneOf(t, "gone", want...))
		}
	})
}
