package watches

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/objects"
)

// diary notes what a subscriber is told.
type diary struct{ lines []string }

func (d *diary) note(args ...any)                                        { d.lines = append(d.lines, fmt.Sprint(args...)) }
func (d *diary) Replace(_ objects.Type, _ map[objects.Key]int, r uint64) { d.note("list@", r) }
func (d *diary) Set(_ objects.Key, _ int, r uint64)                      { d.note("set@", r) }
func (d *diary) Delete(_ objects.Key, _ int, r uint64)                   { d.note("delete@", r) }
func (d *diary) Advance(r uint64)                                        { d.note("advance@", r) }
func (d *diary) Fail(p objects.WatchProblem)                             { d.note(p.Reason) }

func TestANewSubscriberNeitherStopsNorSetsBackTheOthers(t *testing.T) {
	for name, c := range map[string]struct{ steps, wantOld, wantNew string }{
		"the list is ahead":              {"a:set:11 b:list:12 a:set:13 b:set:13", "list@10 set@11 list@12 set@13", "list@12 set@13"},
		"the list is behind":             {"a:set:11 a:set:12 b:list:10 b:set:11 b:advance:11 b:set:12 b:set:13", "list@10 set@11 set@12 set@13", "list@10 set@11 advance@11 set@12 set@13"},
		"the list fails":                 {"b:fail:0 a:set:11 b:list:11", "list@10 set@11 list@11", "down list@11"},
		"the cluster's etcd is set back": {"a:set:11 b:list:10 b:list:5 b:set:6", "list@10 set@11 list@5 set@6", "list@10 list@5 set@6"},
	} {
		var old, fresh diary
		subscribe := func(d *diary) subscriber {
			return &subscription[int]{projection: FromMetadata(func(metav1.Object) int { return 0 }), sink: d}
		}
		watch, first := &shared{}, subscribe(&old)
		sessions := map[string]*session{"a": watch.newSession([]subscriber{first}, func() {}), "b": watch.newSession([]subscriber{first, subscribe(&fresh)}, func() {})}
		for step := range strings.FieldsSeq("a:list:10 " + c.steps) {
			parts := strings.Split(step, ":")
			switch s, revision := sessions[parts[0]], objects.Revision(parts[2]); parts[1] {
			case "list":
				s.replace(objects.Type{}, nil, revision)
			case "set":
				s.deliver(func(to subscriber) { to.change(objects.Type{}, &metav1.ObjectMeta{ResourceVersion: parts[2]}, false) })
			case "advance":
				s.deliver(func(to subscriber) { to.advance(revision) })
			case "fail":
				s.fail(objects.WatchProblem{Reason: "down"})
			}
		}
		if gotOld, gotNew := strings.Join(old.lines, " "), strings.Join(fresh.lines, " "); gotOld != c.wantOld || gotNew != c.wantNew {
			t.Errorf("%s: got %q and %q, want %q and %q", name, gotOld, gotNew, c.wantOld, c.wantNew)
		}
	}
}
