package main

import (
	"testing"
	"time"
)

// withShare limits the root to three pods, of which two are guaranteed to blue. van has the other one.
func withShare(r round) round {
	r.before[key{treeQuotas, root, budget}] = object{limits: map[string]int{pods: 3}}
	r.before[key{treeQuotas, blue, budget}] = object{limits: map[string]int{pods: 3}, guaranteed: map[string]int{pods: 2}}
	return r
}

func TestNoShareTaken(t *testing.T) {
	other := add(pod(red, "b"))
	cases{
		"by its own pods":       {withShare(happened(add(pod(blue, "b")), add(pod(blue, "c")))), ""},
		"in a place that freed": {withShare(happened(drop(pod(van, "a")), other)), ""},
		"by another's pod":      {withShare(happened(other)), "left 1 of the 2"},
		"for a moment":          {withShare(happened(other, drop(other.key))), "left 1 of the 2"},
	}.check(t, noShareTaken)
}

func TestNoShareRefused(t *testing.T) {
	creating := func(namespace, name string, result outcome) request {
		sent := asked(pod(namespace, name), present, result)
		sent.about = pod(namespace, name)
		return sent
	}
	first, lost, last := creating(blue, "b", done), creating(blue, "c", unanswered), creating(blue, "d", refused)
	cases{
		"a borrower":                 {withShare(happened().with(creating(red, "b", refused))), ""},
		"within the guarantee":       {withShare(happened().with(first, last)), "with 1 of 2 taken"},
		"after its own lost write":   {withShare(happened().with(first, lost, last)), ""},
		"after one of a last round":  {withShare(happened().with(first, last).following(lost, time.Second)), ""},
		"after one that has expired": {withShare(happened().with(first, last).following(lost, time.Hour)), "with 1 of 2 taken"},
	}.check(t, noShareRefused)
}
