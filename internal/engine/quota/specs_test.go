package quota

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/core/objects"
)

// namespaceAt is a Reader that finds every object at one revision.
type namespaceAt struct {
	Reader
	revision uint64
}

func (n namespaceAt) Object(context.Context, schema.GroupVersionResource, objects.Key) (*unstructured.Unstructured, error) {
	found := &unstructured.Unstructured{}
	found.SetResourceVersion(strconv.FormatUint(n.revision, 10))
	return found, nil
}

// Otherwise the quota's first view would say that its namespace is in no tree, and its author would be warned of that.
func TestTheWriteOfAQuotaWaitsToSeeItsNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		r := w.start()
		w.place("new", "acme")
		r.Reader = namespaceAt{r.Reader, w.revision}
		admitted := make(chan error, 1)
		go func() { admitted <- r.AdmitSpec(t.Context(), w.setQuota("new", pods(1)), nil, false) }()
		synctest.Wait()
		if len(admitted) > 0 {
			t.Fatal("the quota was admitted before its namespace was seen")
		}
		r.seeNamespaces(all)
		w.must(<-admitted)
	})
}
