package etcd

import (
	"strings"
	"testing"
	"time"
)

// The first value is what running clusters hold, so it is never changed.
func TestTheTimeOfAcceptanceIsRead(t *testing.T) {
	const version1 = `{"version":1,"at":"2026-01-02T03:04:05.5Z"}`
	at := time.Date(2026, 1, 2, 3, 4, 5, 5e8, time.UTC)
	for name, c := range map[string]struct {
		stored  []byte
		want    time.Time
		refusal string
	}{
		"never accepted": {},
		"version 1":      {stored: []byte(version1), want: at},
		"just written":   {stored: (&Guard{}).putAcceptance(at).ValueBytes(), want: at},
		"newer":          {stored: []byte(`{"version":2}`), refusal: "format version 2"},
		"damaged":        {stored: []byte(`{`), refusal: "damaged"},
	} {
		g := &Guard{GuardConfig: GuardConfig{Etcd: &disk{diskState: diskState{value: c.stored}}}}
		got, err := g.AcceptedAt(t.Context())
		if !got.Equal(c.want) || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %s and %v", name, got, err)
		}
	}
}
