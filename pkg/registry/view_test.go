package registry

import (
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/runtime"

	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestReadsOfANewReplicaWaitForItsViews(t *testing.T) {
	type usage = *v1alpha1.QuotaUsage
	for _, verb := range []string{"list", "watch"} {
		synctest.Test(t, func(t *testing.T) {
			store := view.NewStores(time.Now()).Quota
			usages := &served[usage]{viewKind: viewKind[usage]{store: store}, newList: func() runtime.Object { return &v1alpha1.QuotaUsageList{} }}
			read := func() (err error) {
				if verb == "list" {
					_, err = usages.List(t.Context(), &internalversion.ListOptions{})
				} else {
					_, err = usages.Watch(t.Context(), &internalversion.ListOptions{})
				}
				return err
			}
			if err := read(); !apierrors.IsServiceUnavailable(err) {
				t.Errorf("a %s of views that never come: got %v", verb, err)
			}
			time.AfterFunc(catchUpTimeout/2, store.MarkSynced)
			if err := read(); err != nil {
				t.Errorf("a %s of views that come late: got %v", verb, err)
			}
		})
	}
}
