package traffic

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/cluster/caps"
)

const (
	// treeMemory is what the requests in flight of one tree may count as. That is 128 small ones, well
	// below the 200 writes at which the library refuses everyone's. busyTrees can take that much at once.
	treeMemory, busyTrees = 32 << 20, 4
	requestMemory         = 256 << 10
	// copiesMade is how many times a request holds what it reads or writes, while it decodes and encodes that.
	copiesMade = 4
	// A watch counts once more for each bytesPerWatch that it starts from. watchingTrees can be at their cap at once.
	bytesPerWatch, watchingTrees = 1 << 20, 20
	// smallEvent is the size up to which the cap on watches covers an event.
	smallEvent = 16 << 10
	// people is the root under which users are counted when they ask for their own namespaces.
	people = "(users)"
)

// twins gives the stored kind whose labels each view repeats.
var twins = map[string]string{"quotausages": "treequotas", "readinessstatuses": "readinesschecks", "bindingresolutions": "bindingpolicies"}

var errNoMemory = errors.New("the watch is closed, because its subtree has too many requests or large events in flight")

// Usage is what a Limiter needs to know of the store. The methods are documented on caps.Usage.
type Usage interface {
	PathOf(namespace string) []string
	Decoded(resource, namespace string) int64
}

// Limiter shares requests in flight and watches out among subtrees.
type Limiter struct {
	usage           Usage
	maxBodyBytes    int64
	treeWatches     int64
	memory, watches *caps.Budget
	connections     *connections
}

// NewLimiter returns a limiter that allows each tree treeWatches. maxBodyBytes is the largest body that the server reads.
func NewLimiter(usage Usage, treeWatches, maxBodyBytes int64) *Limiter {
	return &Limiter{
		usage: usage, maxBodyBytes: maxBodyBytes, treeWatches: treeWatches,
		memory: caps.NewBudget(treeMemory, busyTrees), watches: caps.NewBudget(treeWatches, watchingTrees), connections: newConnections(),
	}
}

// Wrap answers 429 to the requests for which there is no room. It must come after authorization, or anyone could take another's room.
func (l *Limiter) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		who, _ := request.UserFrom(r.Context())
		path := l.pathOf(info, who)
		switch {
		case path == nil:
			next.ServeHTTP(w, r)
		case info.Verb == "watch":
			l.serveWatch(w, r, next, path, l.bytesListed(info))
		default:
			l.serveRequest(w, r, next, path, l.bytesListed(info))
		}
	})
}

// pathOf returns the path that a request counts for. It returns nil for one that no tenant can make.
func (l *Limiter) pathOf(info *request.RequestInfo, who user.Info) []string {
	switch {
	case info == nil || who == nil || !info.IsResourceRequest || slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup):
		return nil
	case info.Namespace != "":
		return l.usage.PathOf(info.Namespace)
	case info.Resource != "mynamespaces":
		return nil
	}
	// A tenant can make any number of ServiceAccounts.
	if namespace, _, err := serviceaccount.SplitUsername(who.GetName()); err == nil {
		return l.usage.PathOf(namespace)
	}
	return []string{people, people + who.GetName()}
}

// bytesListed returns the size of the stored objects that a request may have to send.
func (l *Limiter) bytesListed(info *request.RequestInfo) int64 {
	if info.Name != "" || info.Verb == "create" {
		return 0
	}
	if twin, isView := twins[info.Resource]; isView {
		return l.usage.Decoded(twin, info.Namespace)
	}
	return l.usage.Decoded(info.Resource, info.Namespace)
}

func (l *Limiter) serveRequest(w http.ResponseWriter, r *http.Request, next http.Handler, path []string, listed int64) {
	body := r.ContentLength
	if body < 0 || body > l.maxBodyBytes {
		body = l.maxBodyBytes
	}
	release, isTaken := l.memory.Take(path, requestMemory+copiesMade*(listed+body))
	if !isTaken {
		refuse(w, caps.Requests, "this namespace or its tree has too many requests to Copse in flight, or the requests are too large; try again")
		return
	}
	defer release()
	next.ServeHTTP(l.connections.count(w, r), r)
}

func (l *Limiter) serveWatch(w http.ResponseWriter, r *http.Request, next http.Handler, path []string, listed int64) {
	release, isTaken := l.watches.Take(path, 1+listed/bytesPerWatch)
	if !isTaken {
		refuse(w, caps.Watches, fmt.Sprintf("too many watches of Copse's kinds are open: each tree may have %d, which its subtrees share; "+
			"close some watches, or ask a cluster admin to raise --max-tree-watches", l.treeWatches))
		return
	}
	defer release()
	r.Header.Del("Accept-Encoding") // a compressor takes about a megabyte

	next.ServeHTTP(intercept(l.connections.count(w, r), func(client io.Writer, event []byte) (int, error) {
		if len(event) > smallEvent {
			// Until the client has taken the event, the library holds it twice. A client resumes a watch that is closed.
			release, isTaken := l.memory.Take(path, 2*int64(len(event)))
			if !isTaken {
				caps.Requests.CountRefusal()
				return 0, errNoMemory
			}
			defer release()
		}
		return client.Write(event)
	}), r)
}

func refuse(w http.ResponseWriter, reached caps.Cap, message string) {
	reached.CountRefusal()
	w.Header().Set("Retry-After", "1")
	responsewriters.WriteRawJSON(http.StatusTooManyRequests, responsewriters.ErrorToAPIStatus(apierrors.NewTooManyRequests(message, 1)), w)
}
