package watches

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/core/objects"
)

var web, db = objects.Key{Namespace: "shop", Name: "web"}, objects.Key{Namespace: "shop", Name: "db"}

func TestCacheReportsEachChangeAfterMakingIt(t *testing.T) {
	var got []string
	var cache *Cache[int]
	cache = NewCache(func(key objects.Key, before, after *int) {
		got = append(got, fmt.Sprintf("%s %d>%d", key.Name, ptr.Deref(before, 0), ptr.Deref(after, 0)))
		if cache.Get(key) != after {
			t.Errorf("the callback for %s reads the old object", key)
		}
	}, func() { got = append(got, "reset") })

	cache.Replace(List[*int]{Items: map[objects.Key]*int{web: new(1)}})
	snapshot, _ := cache.In("shop")
	cache.Set(web, new(2), 0)
	cache.Set(db, new(3), 0)
	cache.Delete(web, new(4), 0)
	cache.Delete(db, new(5), 0)

	if want := []string{"reset", "web 1>2", "db 0>3", "web 2>0", "db 3>0"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if len(snapshot[0]) != 1 || *snapshot[0]["web"] != 1 {
		t.Errorf("an earlier snapshot became %v", snapshot)
	}
	if len(cache.items) > 0 {
		t.Errorf("an empty cache holds %v", cache.items)
	}
}

func TestCacheKeepsObjectsThroughAnOutageUnlessTheTypeIsGone(t *testing.T) {
	for reason, keeps := range map[string]bool{objects.ReasonUnavailable: true, objects.ReasonForbidden: true, objects.ReasonTypeNotFound: false} {
		t.Run(reason, func(t *testing.T) {
			cache := NewCache[int](nil, func() {})
			cache.Replace(List[*int]{Items: map[objects.Key]*int{web: new(1)}})
			cache.Fail(objects.WatchProblem{Reason: reason})
			if kept := cache.Get(web) != nil; kept != keeps || cache.State().Problem == nil {
				t.Errorf("while down: kept %t, in state %+v", kept, cache.State())
			}
			cache.Replace(List[*int]{Items: map[objects.Key]*int{db: new(2)}})
			if cache.Get(web) != nil || cache.Get(db) == nil || cache.State() != (objects.WatchState{Listed: true}) {
				t.Errorf("after recovery: holds %v, in state %+v", cache.items, cache.State())
			}
		})
	}
}

func TestCacheLoadsUntilItListsOrFails(t *testing.T) {
	cache := NewCache[int](nil, func() {})
	if !cache.State().Loading() {
		t.Error("a new cache is not loading")
	}
	cache.Fail(objects.WatchProblem{})
	if cache.State().Loading() || cache.State().Listed {
		t.Errorf("after a failure: %+v", cache.State())
	}
}
