package quota

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
)

var definitions = watches.Definitions.WithVersion("v1")

// expandScale turns a write of a Scale into the equivalent write of the whole object, so that scaling
// cannot get round a measure. It sets write.Object to nil if the write can no longer land.
func (a *admitter) expandScale(ctx context.Context, write *Write) error {
	replicas, replicasErr := replicasOf(write.Object)
	before, beforeErr := replicasOf(write.Old)
	if err := cmp.Or(replicasErr, beforeErr); err != nil {
		return apierrors.NewBadRequest("reading the Scale: " + err.Error())
	}
	// A Scale comes at the version that it was sent at, and measures are written for the preferred one.
	measured, err := a.Reader.Resolve(ctx, write.Resource.GroupResource())
	if err != nil {
		return undecided(fmt.Errorf("finding the type of what is being scaled: %w", err))
	}
	whole, err := a.Reader.Object(ctx, measured.GroupVersionResource, objects.KeyOf(write.Object))
	if apierrors.IsNotFound(err) || err == nil && whole.GetResourceVersion() != write.Old.GetResourceVersion() {
		write.Object = nil // kube-apiserver will meet the conflict, and ask again
		return nil
	}
	var path []string
	if err == nil {
		path, err = a.replicasPath(ctx, measured.GroupVersionResource, write.Resource.Version)
	}
	if err != nil {
		return undecided(fmt.Errorf("reading what is being scaled: %w", err))
	}
	held, isHeld, _ := unstructured.NestedInt64(whole.Object, path...)
	if measured.Version != write.Resource.Version && (!isHeld || held != before) {
		return apierrors.NewForbidden(write.Resource.GroupResource(), whole.GetName(), fmt.Errorf(
			"a quota measures this type at version %s, and Copse cannot find the replica count at %s in that version; edit the object instead of scaling it", measured.Version, strings.Join(path, ".")))
	}
	scaled := whole.DeepCopy()
	err = unstructured.SetNestedField(scaled.Object, replicas, path...)
	if err == nil {
		write.Old, err = accounting.ObjectOf(measured.GroupResource(), whole.Object)
	}
	if err == nil {
		write.Object, err = accounting.ObjectOf(measured.GroupResource(), scaled.Object)
	}
	if err != nil {
		return undecided(fmt.Errorf("reading what is being scaled: %w", err))
	}
	return nil
}

func replicasOf(scale *accounting.Object) (int64, error) {
	fields, err := scale.Fields()
	replicas, _, _ := unstructured.NestedInt64(fields, "spec", "replicas") // a Scale leaves out a zero
	return replicas, err
}

// replicasPath returns the path of the replicas field in the resource's version or, if that cannot be scaled, in sentVersion.
func (a *admitter) replicasPath(ctx context.Context, resource schema.GroupVersionResource, sentVersion string) ([]string, error) {
	definition, err := a.Reader.Object(ctx, definitions, objects.Key{Name: resource.GroupResource().String()})
	if apierrors.IsNotFound(err) {
		return []string{"spec", "replicas"}, nil // the path in every built-in type
	}
	if err != nil {
		return nil, err
	}
	paths := map[string]string{}
	versions, _, _ := unstructured.NestedSlice(definition.Object, "spec", "versions")
	for _, entry := range versions {
		version, _ := entry.(map[string]any)
		name, _ := version["name"].(string)
		paths[name], _, _ = unstructured.NestedString(version, "subresources", "scale", "specReplicasPath")
	}
	path := cmp.Or(paths[resource.Version], paths[sentVersion])
	return strings.Split(strings.TrimPrefix(path, "."), "."), nil
}
