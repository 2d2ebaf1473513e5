package propagation

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
)

// writeSubstituted writes a copy with its variables replaced, and with the stamp by which every replica knows it to be up to date.
func (e *Engine) writeSubstituted(ctx context.Context, client dynamic.ResourceInterface, namespace string, s copies.Step, content *unstructured.Unstructured) error {
	s.Substitute(content)
	stamp := s.StampFor(copies.ObjectOf(s.Type, content))
	objects.Annotate(content, copies.StampAnnotation, stamp)
	stored, err := e.store(ctx, client, namespace, s, content)
	if apierrors.IsInvalid(err) {
		return fmt.Errorf("it is invalid after substitution: %w", withoutSecretValues(s, err))
	}
	if err != nil {
		return err
	}
	// kube-apiserver may have defaulted or normalised a new value. What it made of the copy is right, and writing it again would change nothing.
	corrected := s.StampFor(copies.ObjectOf(s.Type, stored))
	if corrected == stamp {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`, stored.GetResourceVersion(), copies.StampAnnotation, corrected)
	_, err = client.Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: copies.FieldManager})
	return err
}

// withoutSecretValues cuts the refusal of a Secret down to the fields that it names. It may
// quote their values, and those who can read Events or the view need not be allowed to read Secrets.
func withoutSecretValues(s copies.Step, refusal error) error {
	if s.Type.GroupResource() != copies.Secrets {
		return refusal
	}
	var fields []string
	var status apierrors.APIStatus
	if errors.As(refusal, &status) && status.Status().Details != nil {
		for _, cause := range status.Status().Details.Causes {
			if cause.Field != "" {
				fields = append(fields, fmt.Sprintf("%s (%s)", cause.Field, cause.Type))
			}
		}
	}
	if len(fields) == 0 {
		fields = []string{"the Secret through an admission policy or a webhook"}
	}
	return fmt.Errorf("the cluster refuses %s; to see the whole message, create such a Secret with --dry-run=server", strings.Join(fields, ", "))
}
