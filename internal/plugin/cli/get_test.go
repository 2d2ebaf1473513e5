package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	kubectlget "k8s.io/kubectl/pkg/cmd/get"
)

// stoppingWriter ends a command once it has printed some text.
type stoppingWriter struct {
	strings.Builder
	last string
	stop func()
}

func (w *stoppingWriter) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w *stoppingWriter) Write(text []byte) (int, error) {
	if strings.Contains(string(text), w.last) {
		w.stop()
	}
	return w.Builder.Write(text)
}

func TestAWatchResumesAndListsAgainWithoutMissingOrRepeating(t *testing.T) {
	pod := func(name, uid, version string) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"top","name":%q,"uid":%q,"resourceVersion":%q}}`, name, uid, version)
	}
	list := func(version string, pods ...string) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"PodList","metadata":{"resourceVersion":%q},"items":[%s]}`, version, strings.Join(pods, ","))
	}
	event := func(kind, object string) string { return fmt.Sprintf(`{"type":%q,"object":%s}`, kind, object) }
	// Each request must ask for the revision, which is empty for a list.
	script := []struct{ revision, answer string }{
		{"", list("5", pod("edited", "1", "1"), pod("gone", "2", "2"), pod("remade", "3", "3"), pod("same", "4", "4"))},
		{"5", event("ADDED", pod("new", "5", "6"))},
		{"6", event("BOOKMARK", pod("", "", "9")) + `{"type":"ADD`},
		{"9", event("ERROR", `{"kind":"Status","code":410,"reason":"Expired"}`)},
		{"", list("20", pod("edited", "1", "11"), pod("new", "5", "6"), pod("remade", "6", "12"), pod("same", "4", "4"))},
		{"20", event("DELETED", pod("same", "4", "21"))},
	}
	var step atomic.Int32
	cluster := &flatCluster{subtree: 1, serve: func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/pods") {
			return false
		}
		if at := int(step.Add(1)) - 1; at < len(script) {
			if asked := r.URL.Query().Get("resourceVersion"); asked != script[at].revision {
				t.Errorf("request %d asks for the revision %q", at, asked)
			}
			_, _ = io.WriteString(w, script[at].answer)
		}
		return true
	}}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	out := &stoppingWriter{last: "DELETED:same", stop: cancel}
	var errOut strings.Builder
	code := cluster.run(ctx, t, `get pods -w --output-watch-events -o jsonpath={.type}:{.object.metadata.name}{"\n"}`, out, &errOut)
	want := strings.Fields("ADDED:edited ADDED:gone ADDED:remade ADDED:same ADDED:new DELETED:gone DELETED:remade MODIFIED:edited ADDED:remade DELETED:same")
	if diff := cmp.Diff(want, strings.Fields(out.String())); diff != "" || code != 0 || errOut.Len() > 0 {
		t.Errorf("exit %d, %s(-want +got):\n%s", code, &errOut, diff)
	}
}

func TestAViewThatARestartHasOnlyRenumberedIsNotPrintedAgain(t *testing.T) {
	known := knownObjects{}
	var changes []int
	for version, status := range []string{"True", "True", "False"} {
		list, err := (&getQuery{}).decodeList(fmt.Appendf(nil, `{"kind":"List","items":[{"kind":"View","metadata":{"namespace":"a","name":"a","resourceVersion":"%d"},
			"status":{"conditions":[{"status":%q,"lastTransitionTime":"2026-01-01T00:00:0%[1]dZ"}]}}]}`, version, status))
		if err != nil {
			t.Fatal(err)
		}
		changes = append(changes, len(known.replace(list, true)))
	}
	if !slices.Equal(changes, []int{1, 0, 1}) {
		t.Errorf("the lists gave %v changes", changes)
	}
}

func TestAWatchKeepsWithinItsShareOfATreesWatches(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // so no feed sends a request
	var names []string
	members := map[string][]string{}
	for i := range 1000 {
		names = append(names, fmt.Sprint("n", i))
	}
	members["n999"] = []string{"n1"}
	m := &memberWatch{below: forest{names: names, children: members}, cluster: &cluster{}, group: newFeedGroup(), feeds: map[string]*watchFeed{}}
	m.setFeeds(ctx)
	if len(m.feeds) != maxViewWatches || m.feeds["n999"] == nil || m.nextPause() != memberPollPause {
		t.Errorf("%d views are watched, that of the only parent by %v, and the pause is %v", len(m.feeds), m.feeds["n999"], m.nextPause())
	}

	w := &subtreeWatch{feeds: newFeedGroup()}
	var refused []bool
	for range 2 {
		w.types = append(w.types, &watchedType{query: &getQuery{mapping: &meta.RESTMapping{Resource: effectiveConfigType}}, feeds: map[string]*watchFeed{}})
		refused = append(refused, w.setFeeds(ctx, w.types[len(w.types)-1], names[:maxCopseWatches], nil) != nil)
	}
	if !slices.Equal(refused, []bool{false, true}) {
		t.Errorf("the refusals of two types are %v", refused)
	}
}

func TestGetAndWhoNameWhatIsWrongWithTheirArguments(t *testing.T) {
	for line, want := range map[string]string{
		"get pods pods/web":              `"pods" is not TYPE/NAME`,
		"get pods/a/b":                   "is not TYPE/NAME",
		"get pods,":                      `no type ""`,
		"get pods web":                   `pods "web" not found in top or below it`,
		"get pods -o xml":                `--output cannot be "xml"`,
		"get pods -o jsonpath={":         "unclosed action",
		"get pods --output-watch-events": "needs --watch",
		"who --subject=":                 "names nobody",
		"who --subject sa/a/b/c":         "names nobody",
		"who -o wide":                    "Use json, yaml or csv",
	} {
		var errOut strings.Builder
		if code := (&flatCluster{subtree: 1}).run(t.Context(), t, line, io.Discard, &errOut); code != 1 || !strings.Contains(errOut.String(), want) {
			t.Errorf("%s: exit %d, want %q in:\n%s", line, code, want, &errOut)
		}
	}
}

func TestAWatchsRowsLineUpWhateverTheEvent(t *testing.T) {
	var printed strings.Builder
	o := &getOptions{printFlags: kubectlget.NewGetPrintFlags(), watches: true, showsEvents: true}
	table, out := newGetTable(o, getResult{query: &getQuery{}, lists: []getList{{}}}, false), newTerminal(&printed)
	item := getItem{Unstructured: &unstructured.Unstructured{}}
	item.SetNamespace("shop")
	table.print(out, []getItem{item.as(watch.Added)})
	table.print(out, []getItem{item.as(watch.Modified)})
	if want := "EVENT      NAMESPACE\nADDED      shop\nMODIFIED   shop\n"; printed.String() != want {
		t.Errorf("got %q, want %q", &printed, want)
	}
}
