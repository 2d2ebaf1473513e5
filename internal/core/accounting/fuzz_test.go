package accounting

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func FuzzACountThatIsAcceptedIsCharged(f *testing.F) {
	for _, name := range []string{"count/pods", "count/pods.", "count/a.b.c", "count/", "secrets", "gold.storageclass.storage.k8s.io/requests.storage"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name := corev1.ResourceName(text)
		resource, _, found := NativeType(name)
		if !found || !strings.HasPrefix(text, countPrefix) {
			return
		}
		if usage, err := Counted(resource).UsageUnder(&v1alpha1.TreeQuotaSpec{Hard: corev1.ResourceList{name: whole(9)}}); err != nil || len(usage) != 1 {
			t.Errorf("one %s takes %v, %v", resource, usage, err)
		}
	})
}
