package client

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/core/tree"
)

// WriteNamespaceKeys patches a namespace to have the labels and annotations of next, and changes
// nothing else. It fails with a conflict unless the namespace still has the resourceVersion of held.
func WriteNamespaceKeys(ctx context.Context, client coreclient.NamespaceInterface, held, next *tree.Namespace, dryRun []string) (*tree.Namespace, error) {
	if tree.SameKeys(held, next) {
		return held, nil
	}
	type metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels"`
		Annotations     map[string]*string `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{
		"metadata": {held.ResourceVersion, tree.Changes(tree.Labels, held, next), tree.Changes(tree.Annotations, held, next)},
	})
	if err != nil {
		return nil, err
	}
	written, err := client.Patch(ctx, held.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun})
	if err != nil {
		return nil, err
	}
	return tree.NamespaceOf(written), nil
}
