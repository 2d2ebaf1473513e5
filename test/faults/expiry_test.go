package main

import (
	"testing"
	"time"
)

const preview = previewPrefix + "1"

var previewRecord = key{subnamespaces, red, preview}

// sentAt is a request that was sent some seconds after noon, and took a tenth of one.
func sentAt(seconds time.Duration, action string, about key, result outcome) request {
	start := noon.Add(seconds * time.Second)
	return request{action: action, about: about, outcome: result, start: start, end: start.Add(time.Second / 10)}
}

// expiredAt is a round in which a preview from noon began to terminate some seconds later.
func expiredAt(seconds time.Duration, later ...request) round {
	r := happened(move(preview, red), put(namespaceKey(preview), object{parent: red, isTerminating: true, deletedAt: noon.Add(seconds * time.Second)}))
	return r.with(append([]request{sentAt(0, createPreview, previewRecord, done)}, later...)...)
}

func TestNothingExpiresEarly(t *testing.T) {
	lost := request{action: storeLost, outcome: done, start: noon.Add(time.Second), end: noon.Add(20 * time.Second)}
	cases{
		"on time":                     {expiredAt(3), ""},
		"early":                       {expiredAt(2), "expired early"},
		"after a create that failed":  {expiredAt(2).with(sentAt(0, createPreview, previewRecord, failed)), "expired early"},
		"despite a renewal":           {expiredAt(4, sentAt(2, renew, previewRecord, done)), "expired early"},
		"when the renewal has passed": {expiredAt(5, sentAt(2, renew, previewRecord, done)), ""},
		"after a renewal that failed": {expiredAt(3, sentAt(2, renew, previewRecord, failed)), ""},
		"before the renewal":          {expiredAt(3, sentAt(3, renew, previewRecord, done)), ""},
		"after another's renewal":     {expiredAt(3, sentAt(2, renew, key{subnamespaces, left, trailer}, done)), ""},
		"while the store is lost":     {expiredAt(10, lost), "expired early"},
		"just after it is accepted":   {expiredAt(22, lost), "expired early"},
		"a whole ttl after that":      {expiredAt(23, lost), ""},
	}.check(t, nothingExpiresEarly)
}

func TestNoTimeIsLost(t *testing.T) {
	record := key{subnamespaces, left, trailer}
	ending := func(requests ...request) round {
		return happened(put(record, object{expiresAt: noon.Add(24 * time.Hour)})).with(requests...)
	}
	cases{
		"the renewal shows":      {ending(sentAt(0, renew, record, done)), ""},
		"a renewal is lost":      {ending(sentAt(1, renew, record, done)), "time lost"},
		"it has failed":          {ending(sentAt(1, renew, record, failed)), ""},
		"it did not start again": {ending(sentAt(0, storeLost, key{}, done)), "time lost"},
	}.check(t, noTimeIsLost)
}

func TestExpiredOnesGo(t *testing.T) {
	late := func(by time.Duration, changes ...change) round {
		r := happened(append(changes, put(previewRecord, object{expiresAt: noon}))...)
		r.ended = noon.Add(by)
		return r
	}
	cases{
		"a little late":     {late(time.Second, move(preview, red)), ""},
		"long overdue":      {late(time.Minute, move(preview, red)), "has not expired"},
		"with no namespace": {late(time.Minute), ""},
	}.check(t, expiredOnesGo)
}

func TestOnlyItsExpiryExcusesAPreviewsAbsence(t *testing.T) {
	made := request{writes: writesOf(previewRecord, present), outcome: done}
	cases{
		"both are gone":       {happened().with(made), ""},
		"its record is alone": {happened(move(preview, red)).with(made), "write lost"},
	}.check(t, noWriteLost)
}
