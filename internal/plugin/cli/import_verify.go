package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/hnc"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	takeoverTimeout = 5 * time.Minute
	takeoverPoll    = 250 * time.Millisecond
)

// checkSafe refuses to write while HNC would fight Copse over the copies, if stopping it leaves a dead APIService, or if someone would lose access.
// A dry run only warns, because it is made before HNC is stopped.
func (im *importer) checkSafe(ctx context.Context, plan *hnc.Plan) error {
	if err := im.reachCopse(ctx); err != nil {
		return err
	}
	var obstacles []error
	registered, err := im.allAPIServices(ctx)
	if err != nil {
		return fmt.Errorf("looking for HNC's APIService: %w", err)
	}
	for _, service := range registered {
		// The APIService of HNC's CRDs has no Service, because kube-apiserver serves those itself.
		if strings.HasSuffix(service.Name, "."+hnc.Group) && service.Spec.Service.Name != "" {
			obstacles = append(obstacles, fmt.Errorf("with HNC stopped, its APIService keeps every namespace from finishing its deletion; delete APIService %s", service.Name))
		}
	}
	live := &hnc.State{} // saved files may hold a Deployment that has since gone
	if err := im.readInto(ctx, live, safetyTypes[:1]); err != nil {
		return err
	}
	for _, name := range live.Running() {
		obstacles = append(obstacles, fmt.Errorf("HNC is running; scale %s to zero, and wait until its pods are gone", name))
	}
	configurations, err := im.kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("looking for HNC's webhooks: %w", err)
	}
	for _, configuration := range configurations.Items {
		if slices.ContainsFunc(configuration.Webhooks, func(w registrationv1.ValidatingWebhook) bool { return strings.HasSuffix(w.Name, "."+hnc.Group) }) {
			obstacles = append(obstacles, fmt.Errorf("HNC's webhooks would refuse the adoption of its copies; delete ValidatingWebhookConfiguration %s", configuration.Name))
		}
	}
	for _, note := range plan.Notes {
		if note.LosesAccess {
			obstacles = append(obstacles, fmt.Errorf("%s would lose its effect for some ServiceAccounts; see the warning above", note.About))
		}
	}
	if !im.dry {
		return withCure(errors.Join(obstacles...), "Nothing was written. docs/admin/leave-hnc.md gives the order of the steps.")
	}
	for _, obstacle := range obstacles {
		im.s.warn("before the import: %v", obstacle)
	}
	return nil
}

func (im *importer) awaitConfig(ctx context.Context) error {
	if im.dry {
		return nil
	}
	var verdict v1alpha1.Verdict
	if err := wait.PollUntilContextTimeout(ctx, takeoverPoll, takeoverTimeout, true, func(ctx context.Context) (bool, error) {
		config, err := im.copse.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
		verdict = stateOf(config.Status.Progress)
		return config.Status.ObservedGeneration == config.Generation && verdict.Condition != v1alpha1.ConditionReconciling, err
	}); err != nil {
		return fmt.Errorf("waiting for the HierarchyConfig to take effect: %w", err)
	}
	switch {
	case verdict.Reason == objects.ReasonTypeNotFound:
		im.s.warn("%s", verdict.Message)
	case verdict.Condition == v1alpha1.ConditionStalled:
		return fmt.Errorf("the HierarchyConfig is Stalled: %s", verdict.Message)
	}
	return nil
}

// awaitTakeover waits until no imported namespace is still Reconciling, and reports what Copse could not take over.
func (im *importer) awaitTakeover(ctx context.Context, plan *hnc.Plan) error {
	members := sets.New[string]()
	for _, member := range plan.Members {
		members.Insert(member.Name)
	}
	var waiting sets.Set[string]
	stalled := map[string]string{}
	if err := wait.PollUntilContextTimeout(ctx, takeoverPoll, takeoverTimeout, true, func(ctx context.Context) (bool, error) {
		views, err := im.effectiveConfigs(ctx, metav1.NamespaceAll)
		waiting = members.Clone()
		clear(stalled)
		for _, view := range views {
			verdict := stateOf(view.Status.Progress)
			if verdict.Condition != v1alpha1.ConditionReconciling || verdict.Reason == "Terminating" {
				waiting.Delete(view.Name)
			}
			if verdict.Condition == v1alpha1.ConditionStalled && members.Has(view.Name) {
				stalled[view.Name] = verdict.Message
			}
		}
		return len(waiting) == 0, err
	}); err != nil {
		return withCure(fmt.Errorf("every object was written, but Copse has not taken over %s: %w", conditions.FirstFew(sets.List(waiting)), err), "Follow it with kubectl copse tree.")
	}
	for _, name := range sets.List(sets.KeySet(stalled)) {
		im.s.warn("namespace %s is Stalled: %s", name, stalled[name])
	}
	left, err := im.reportLeftovers(ctx)
	if err != nil {
		return fmt.Errorf("every object was written, but the search for HNC's remaining copies failed: %w", err)
	}
	im.s.errOut.line("Namespaces imported: %d. Stalled namespaces: %d. HNC's copies that Copse did not adopt: %d.", len(members), len(stalled), left)
	return nil
}

// awaitQuotas waits until the imported quotas are in force, because the next step of the cutover removes HNC's.
func (im *importer) awaitQuotas(ctx context.Context, plan *hnc.Plan) error {
	trees, err := im.s.connectTransfer(im.config, 0)
	if err != nil {
		return err
	}
	var failures []error
	for _, quota := range plan.Quotas {
		held, err := im.copse.TreeQuotas(quota.Namespace).Get(ctx, quota.Name, metav1.GetOptions{})
		if err == nil {
			err = trees.AwaitQuota(ctx, held)
		}
		failures = append(failures, err)
	}
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("every object was written, but these quotas are not enforced:\n%w", err)
	}
	return nil
}

// reportLeftovers warns of each of HNC's copies that Copse has not adopted, and counts them. Nothing updates or deletes such a copy.
func (im *importer) reportLeftovers(ctx context.Context) (count int, err error) {
	config, err := im.copse.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	if err != nil {
		return 0, err
	}
	client, err := im.metadataClient()
	if err != nil {
		return 0, err
	}
	for _, watched := range config.Status.Resources {
		if watched.Version == "" {
			continue
		}
		list, err := client.Resource(schema.GroupVersionResource{Group: watched.Group, Version: watched.Version, Resource: watched.Resource}).
			List(ctx, metav1.ListOptions{LabelSelector: hnc.InheritedFromLabel})
		if err != nil {
			return 0, err
		}
		for _, item := range list.Items {
			im.s.warn("HNC's copy was not adopted, and stays as it is; see kubectl copse why %s -n %s", objectName(watched.Group, watched.Resource, item.Name), item.Namespace)
		}
		count += len(list.Items)
	}
	return count, nil
}
