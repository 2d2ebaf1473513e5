package tracker

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"copse.dev/copse/test/proptest"
)

type call struct{ verb, key string }

var (
	verbs = []string{"expect", "observe", "retract", "require", "retry"}
	keys  = []string{"a", "b", "c"}
	shut  = call{verb: "close"}
)

func (c call) on(t *Tracker[string]) {
	map[string]func(string){
		"expect": func(key string) { t.Expect(key) }, "retry": func(key string) { t.Retry(key) },
		"observe": t.Observe, "retract": t.Retract, "require": t.Require, "close": func(string) { t.Close() },
	}[c.verb](c.key)
}

// outstandingAfter is the model: it reads the whole history again, and does not latch.
func outstandingAfter(history []call, retries int) (outstanding []string) {
	open := history
	if at := slices.Index(history, shut); at >= 0 {
		open = history[:at]
	}
	for _, key := range keys {
		var failures int
		var last string
		for _, c := range history {
			if c.key == key && c.verb != "expect" && c.verb != "require" {
				last = c.verb
				if last == "retry" {
					failures++
				}
			}
		}
		isAbandoned := retries != Unlimited && failures > retries && !slices.Contains(history, call{"require", key})
		if slices.Contains(open, call{"expect", key}) && last != "observe" && !isAbandoned {
			outstanding = append(outstanding, key)
		}
	}
	return outstanding
}

func agrees(t *Tracker[string], history []call, retries int) error {
	want, wantSatisfied := outstandingAfter(history, retries), false
	for end := range history {
		if past := history[:end+1]; slices.Contains(past, shut) && outstandingAfter(past, retries) == nil {
			want, wantSatisfied = nil, true
		}
	}
	got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !t.IsOutstanding(key) })
	if !slices.Equal(got, want) || t.IsSatisfied() != wantSatisfied || wantSatisfied && t.entries != nil {
		return fmt.Errorf("with %d retries, after %v: got %v outstanding, satisfied %t, holding %v; want %v, %t",
			retries, history, got, t.IsSatisfied(), t.entries, want, wantSatisfied)
	}
	return nil
}

func TestEveryOrderOfSevenCalls(t *testing.T) {
	calls := []call{{"expect", "a"}, {"observe", "a"}, {"retry", "a"}, {"retry", "a"}, {"require", "a"}, {"expect", "b"}, shut}
	var permute func(history, rest []call)
	permute = func(history, rest []call) {
		for i := range rest {
			permute(append(slices.Clip(history), rest[i]), slices.Delete(slices.Clone(rest), i, i+1))
		}
		if len(rest) > 0 {
			return
		}
		for _, retries := range []int{1, 2} {
			tracker := New[string](retries)
			for _, c := range history {
				c.on(tracker)
			}
			if err := agrees(tracker, history, retries); err != nil {
				t.Fatal(err)
			}
		}
	}
	permute(nil, calls)
}

func TestTrackerAgreesWithItsHistory(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		retries := proptest.OneOf(t, "retries", Unlimited, 0, 2)
		tracker, closeAt := New[string](retries), rapid.IntRange(0, 15).Draw(t, "close at")
		var history []call
		for step := range 30 {
			c := shut
			if step != closeAt {
				c = call{proptest.OneOf(t, "verb", verbs...), proptest.OneOf(t, "key", keys...)}
			}
			c.on(tracker)
			history = append(history, c)
			if err := agrees(tracker, history, retries); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// Calls on different keys commute, so any interleaving must end as the model does.
func TestConcurrentCallsAgreeWithTheModel(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		retries := proptest.OneOf(t, "retries", Unlimited, 0, 2)
		tracker := New[string](retries)
		var history []call
		race := func(verbs []string, also func()) {
			var callers sync.WaitGroup
			for _, key := range keys {
				var own []call
				for _, verb := range rapid.SliceOfN(rapid.SampledFrom(verbs), 0, 5).Draw(t, key) {
					own = append(own, call{verb, key})
				}
				history = append(history, own...)
				callers.Go(func() {
					for _, c := range own {
						c.on(tracker)
						tracker.IsSatisfied()
					}
				})
			}
			callers.Go(also)
			callers.Wait()
		}
		race(verbs, func() {})
		// This never makes a key outstanding, so it does not matter where the close falls among the calls.
		race([]string{"observe"}, tracker.Close)
		if err := agrees(tracker, append(history, shut), retries); err != nil {
			t.Fatal(err)
		}
	})
}

func TestCallsSayWhatBecameOfAKey(t *testing.T) {
	tracker := New[string](1)
	tracker.Require("named")
	tracker.Retry("named")
	got := []bool{tracker.Expect("a"), tracker.Expect("b"), tracker.Retry("named"), tracker.Retry("a"), tracker.Retry("a")}
	tracker.Close()
	got = append(got, tracker.Expect("b"), tracker.Expect("late"))
	if want := []bool{true, true, false, false, true, true, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
