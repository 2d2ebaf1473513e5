package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// selfCheck returns what the replica that answers has found out about itself.
func (c *cluster) selfCheck(ctx context.Context, name string) (string, error) {
	answer := c.copse.RESTClient().Get().Resource(objects.SelfChecks).Name(name).Do(ctx)
	if err := answer.Error(); apierrors.IsNotFound(err) {
		return "", concern{withCure(errors.New("Copse's server is too old for this check"), "Upgrade the server to the same release as the plugin.")}
	} else if err != nil {
		return "", err
	}
	body, _ := answer.Raw() // it has no error
	var found objects.SelfCheck
	if err := json.Unmarshal(body, &found); err != nil {
		return "", fmt.Errorf("reading Copse's answer: %w", err)
	}
	if found.Cure == "" {
		return found.Message, nil
	}
	err := withCure(errors.New(found.Message), "%s", found.Cure)
	if found.IsWarning {
		return "", concern{err}
	}
	return "", err
}

// examineSpace has Copse make a trial write to its etcd. A tenant may not ask for that, but learns of a full etcd from a dry run.
func (c *cluster) examineSpace(ctx context.Context) (string, error) {
	message, err := c.selfCheck(ctx, objects.SelfCheckSpace)
	if !access.IsDenied(err) {
		return message, err
	}
	trial := &v1alpha1.ReadinessCheck{ObjectMeta: metav1.ObjectMeta{GenerateName: "copse-doctor-"}}
	_, refusal := c.copse.ReadinessChecks(c.namespace).Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsServiceUnavailable(refusal) {
		return "", refusal
	}
	return "", err
}
