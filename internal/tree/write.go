package tree

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// WriteKeys gives a namespace the labels and annotations of next, and touches
// nothing else. It fails with a conflict unless the namespace is still as held.
func WriteKeys(ctx context.Context, client coreclient.NamespaceInterface, held, next *Namespace, dryRun []string) (*Namespace, error) {
	if SameKeys(held, next) {
		return held, nil
	}
	type metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels"`
		Annotations     map[string]*string `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{
		"metadata": {held.ResourceVersion, Changes(Labels, held, next), Changes(Annotations, held, next)},
	})
	if err != nil {
		return nil, err
	}
	written, err := client.Patch(ctx, held.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun})
	if err != nil {
		return nil, err
	}
	return NamespaceOf(written), nil
}
