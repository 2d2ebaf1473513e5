package propagation

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// A webhook that changes an immutable field of each new copy must not have Copse recreate that for ever.
func TestACopyIsRecreatedOnceForOneSource(t *testing.T) {
	w := newWorld()
	source := objectWith(map[string]any{"name": "x"})
	source.Object["body"] = "wanted"
	stale := source.DeepCopy()
	stale.Object["body"] = "old"
	stale.SetLabels(map[string]string{v1alpha1.InheritedFromLabel: "a"})
	w.put(keyIn(configMaps, "a"), source)
	w.put(keyIn(configMaps, "b"), stale)
	w.refuses = func(key objectKey) error {
		if w.objects[key] != nil {
			return apierrors.NewInvalid(schema.GroupKind{}, key.Name, nil)
		}
		return nil
	}
	if err := w.reconcile(t.Context(), "b"); err != nil || w.objects[keyIn(configMaps, "b")].Object["body"] != "wanted" {
		t.Fatalf("got %v and the error %v", w.objects[keyIn(configMaps, "b")], err)
	}
	changed := w.objects[keyIn(configMaps, "b")].DeepCopy()
	changed.Object["body"] = "changed"
	w.put(keyIn(configMaps, "b"), changed)
	if err := w.reconcile(t.Context(), "b"); err == nil || !strings.Contains(err.Error(), "a webhook or a controller changed it again") {
		t.Errorf("got %v", err)
	}
}
