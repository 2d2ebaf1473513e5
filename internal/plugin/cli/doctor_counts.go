package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/metadata"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// maxRecounts is how many quotas the doctor counts itself, and maxRecountLists how many lists it makes for one.
	maxRecounts, maxRecountLists = 8, 200
	// followTime is how long a quota's usage may differ from the doctor's count and stay as it is.
	followTime   = 8 * time.Second
	recountPause = time.Second
)

// recount is the outcome of counting one quota.
type recount struct {
	// difference says how the quota's usage differs from what exists. It is empty if the usage follows.
	difference string
}

// examineCounts asks Copse whether its counts can follow the cluster. It then counts some quotas itself, and compares.
func (c *cluster) examineCounts(ctx context.Context) (string, error) {
	message, doubt := c.selfCheck(ctx, objects.SelfCheckCounts)
	if _, isConcern := errors.AsType[concern](doubt); doubt != nil && !isConcern {
		return "", doubt
	}
	sampled, err := c.recountSome(ctx)
	return message + "; " + sampled, cmp.Or(err, doubt)
}

func (c *cluster) recountSome(ctx context.Context) (string, error) {
	list, err := c.copse.TreeQuotas(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	sample := slices.DeleteFunc(slices.Clone(list.Items), func(q v1alpha1.TreeQuota) bool {
		return len(recountable(q.Spec).Hard) == 0 || stateOf(q.Status.Progress).Condition != v1alpha1.ConditionReady
	})
	rand.Shuffle(len(sample), func(i, j int) { sample[i], sample[j] = sample[j], sample[i] })
	recounts, _, err := readEach(ctx, sample[:min(len(sample), maxRecounts)], c.recount)
	if err != nil {
		return "", err
	}
	var differences []string
	for _, r := range recounts {
		if r.difference != "" {
			differences = append(differences, r.difference)
		}
	}
	if len(differences) > 0 {
		return "", errors.New("quota usage does not match the cluster: " + conditions.FirstFew(differences))
	}
	return fmt.Sprintf("recounted %d of %d quotas, and found no stale usage", len(recounts), len(list.Items)), nil
}

// recountable narrows a spec to the limits that one type's objects alone decide, without CEL.
func recountable(spec v1alpha1.TreeQuotaSpec) v1alpha1.TreeQuotaSpec {
	spec.Measures, spec.Hard = nil, maps.Clone(spec.Hard)
	maps.DeleteFunc(spec.Hard, func(name corev1.ResourceName, _ resource.Quantity) bool {
		of, _, isNative := accounting.NativeType(name)
		return !isNative || accounting.IsExtended(name) || of == accounting.Namespaces || of == accounting.ResourceClaims || of.Group == v1alpha1.GroupName
	})
	return spec
}

// recount compares a quota's usage with what exists, until they agree or the usage moves. It returns nothing for a quota that it cannot judge.
func (c *cluster) recount(ctx context.Context, q v1alpha1.TreeQuota) ([]recount, error) {
	spec := recountable(q.Spec)
	names := slices.Sorted(maps.Keys(spec.Hard))
	var first corev1.ResourceList
	for began := time.Now(); ; {
		usage, err := c.copse.QuotaUsages(q.Namespace).Get(ctx, q.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if usage.Generation != q.Generation || stateOf(usage.Status.Progress).Condition != v1alpha1.ConditionReady {
			return nil, nil
		}
		counted, isCounted, err := c.countUnder(ctx, cmp.Or(spec.Target, q.Namespace), spec)
		if !isCounted {
			return nil, err
		}
		used := quota.Mask(usage.Status.Used, names)
		wrong := slices.IndexFunc(names, func(name corev1.ResourceName) bool { return !used[name].Equal(counted[name]) })
		if wrong < 0 || first != nil && !quota.Equals(first, used) {
			return []recount{{}}, nil
		}
		if time.Since(began) > followTime {
			says, exists := used[names[wrong]], counted[names[wrong]]
			return []recount{{fmt.Sprintf("quota %s/%s reports %s=%s, but the cluster has %s", q.Namespace, q.Name, names[wrong], &says, &exists)}}, nil
		}
		first = used
		select {
		case <-time.After(recountPause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// countUnder sums up what exists in a subtree. isCounted is false after an error, and for a subtree that would take too many lists.
func (c *cluster) countUnder(ctx context.Context, top string, spec v1alpha1.TreeQuotaSpec) (total corev1.ResourceList, isCounted bool, err error) {
	types, _ := accounting.Types(spec)
	members, err := c.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: top + v1alpha1.DepthLabelSuffix, Limit: maxRecountLists + 1})
	if err != nil || members.Continue != "" || len(members.Items)*len(types) > maxRecountLists {
		return nil, false, err
	}
	for _, of := range types {
		for _, namespace := range members.Items {
			found, err := c.factsIn(ctx, namespace.Name, of)
			if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
				return nil, false, nil
			} else if err != nil {
				return nil, false, fmt.Errorf("listing %s in %s: %w", of, namespace.Name, err)
			}
			for _, facts := range found {
				if !facts.FreesAt.IsZero() && time.Now().After(facts.FreesAt) {
					facts = facts.Freed()
				}
				usage, _ := facts.UsageUnder(&spec) // only a measure can fail
				total = quota.Add(total, usage)
			}
		}
	}
	return total, true, nil
}

// factsIn lists one type in a namespace. It asks only for metadata if a count is all that is needed, as for Secrets.
func (c *cluster) factsIn(ctx context.Context, namespace string, of schema.GroupResource) (found []*accounting.Facts, err error) {
	if accounting.CostsMoreThanACount(of) {
		list, err := c.dynamic.Resource(of.WithVersion("v1")).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			facts, _ := accounting.Read(of, item.Object, nil) // like the server, count what could be read
			found = append(found, facts)
		}
		return found, nil
	}
	mapper, mapperErr := c.ToRESTMapper()
	client, clientErr := metadata.NewForConfig(c.config)
	if err := errors.Join(mapperErr, clientErr); err != nil {
		return nil, err
	}
	served, err := mapper.ResourceFor(of.WithVersion(""))
	if err != nil {
		return nil, err
	}
	list, err := client.Resource(served).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.Repeat([]*accounting.Facts{accounting.Counted(of)}, len(list.Items)), nil
}
