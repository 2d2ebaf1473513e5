package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/internal/cluster/client"
	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// restoreKeys adds a namespace's saved labels and annotations. When a namespace becomes exempt from an inherited key, Copse removes
// that key, whatever value it has by then. So the namespace's own value is added again once that has happened.
func (c *Cluster) restoreKeys(ctx context.Context, at *place) error {
	add := func() error { return c.addKeys(ctx, at, nil) }
	err := retryTransient(ctx, add)
	if err != nil || !at.isChanged || at.saved.Annotations[v1alpha1.KeepOwnKeysAnnotation] == "" {
		return err
	}
	if err := retryTransient(ctx, func() error { return c.readUsable(ctx, at) }); err != nil {
		return fmt.Errorf("namespace %s: %w", at.saved.Name, err)
	}
	return retryTransient(ctx, add)
}

// awaitAllowLists waits until the allow-lists that were just restored have reached the namespaces below, so that no access arrives before them.
func (c *Cluster) awaitAllowLists(ctx context.Context, p *plan) error {
	if !slices.ContainsFunc(p.places, func(at *place) bool { return at.isChanged && allow.SetsAny(at.saved.Annotations) }) {
		return nil
	}
	var found problems
	forEach(&found, parallelRequests, p.places, func(at *place) error {
		if err := retryTransient(ctx, func() error { return c.readUsable(ctx, at) }); err != nil {
			return fmt.Errorf("namespace %s: %w", at.saved.Name, err)
		}
		return nil
	})
	return found.err("waiting for the allow-lists of the namespaces")
}

// addKeys adds the saved labels and annotations that a namespace lacks. It never changes a value that is the namespace's own.
func (c *Cluster) addKeys(ctx context.Context, at *place, dryRun []string) error {
	if objects.IsOriginal(at.live, at.origin()) {
		return nil
	}
	live, err := c.kube.CoreV1().Namespaces().Get(ctx, at.saved.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	held := tree.NamespaceOf(live)
	missing, overridden := missingKeys(&tree.Namespace{Labels: at.saved.Labels, Annotations: at.saved.Annotations}, held)
	if len(overridden) > 0 {
		c.report.Warn(fmt.Sprintf("in the target, namespace %s keeps values that differ from the saved ones for these labels and annotations: %s", at.saved.Name, strings.Join(overridden, ", ")))
	}
	lacking, why, cure := namesOf(missing), "it existed before the restore", ""
	if at.isOurs {
		why, cure = "you may not set them", "; a cluster admin can add them by running the same command"
		lacking, err = c.writeKeys(ctx, at, held, missing, dryRun)
	}
	if err == nil && len(lacking) > 0 {
		c.report.Warn(fmt.Sprintf("in the target, namespace %s lacks these labels and annotations, because %s: %s%s", at.saved.Name, why, strings.Join(lacking, ", "), cure))
	}
	return err
}

// namespaceKey is one label or annotation.
type namespaceKey struct {
	part        tree.Part
	name, value string
}

func namesOf(keys []namespaceKey) []string {
	var names []string
	for _, key := range keys {
		names = append(names, key.name)
	}
	slices.Sort(names)
	return names
}

// missingKeys compares a namespace's saved keys with those that it has. A saved value is missing if the namespace has
// none, or inherits one that the saved value would win over. Any other value that differs is overridden.
func missingKeys(saved, held *tree.Namespace) (missing []namespaceKey, overridden []string) {
	own, asked := tree.Own(held)
	kept := tree.KeptKeys(saved)
	// Annotations come first, because one of them can exempt a label from being inherited.
	for _, part := range []tree.Part{tree.Annotations, tree.Labels} {
		for _, name := range slices.Sorted(maps.Keys(part.Of(saved))) {
			value := part.Of(saved)[name]
			current, isSet := part.Of(held)[name]
			_, isOwn := part.Of(own)[name]
			_, isAsked := part.Of(asked)[name]
			wins := slices.Contains(kept, name) || part == tree.Labels && isStricter(saved.Labels, held.Labels, name)
			switch {
			case isSet && current == value:
			case !isSet, !isOwn && wins:
				missing = append(missing, namespaceKey{part, name, value})
			case !isAsked: // its Subnamespace's value hid the saved one in the source too
				overridden = append(overridden, name)
			}
		}
	}
	return missing, overridden
}

// writeKeys adds keys to a namespace, and names those that the caller may not set.
func (c *Cluster) writeKeys(ctx context.Context, at *place, held *tree.Namespace, keys []namespaceKey, dryRun []string) (refused []string, err error) {
	write := func(keys ...namespaceKey) error {
		next := *held
		next.Labels, next.Annotations = labels.Merge(held.Labels, nil), labels.Merge(held.Annotations, nil)
		for _, key := range keys {
			key.part.Of(&next)[key.name] = key.value
		}
		written, err := client.WriteNamespaceKeys(ctx, c.kube.CoreV1().Namespaces(), held, &next, dryRun)
		if err == nil {
			held, at.isChanged = written, true
		}
		return err
	}
	if len(keys) == 0 {
		return nil, nil
	}
	err = write(keys...)
	if !apierrors.IsForbidden(err) {
		return nil, err
	}
	// Retry the keys one by one: a key that only a cluster admin may set must not keep the others out.
	for _, key := range keys {
		err := write(key)
		if apierrors.IsForbidden(err) {
			refused = append(refused, key.name)
		} else if err != nil {
			return nil, err
		}
	}
	slices.Sort(refused)
	return refused, nil
}
