package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"copse.dev/copse/internal/plugin/hnc"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// printIfSafe prints manifests that leave the cluster as --apply would. It prints none while they would spread an object that HNC did
// not copy. The annotation that prevents this cannot be among them: applying a Secret's manifest without its data could erase the data.
func (o *importOptions) printIfSafe(ctx context.Context, s *session, plan *hnc.Plan, readsCluster bool) error {
	if readsCluster {
		existing, err := s.connected.readExisting(ctx)
		if err != nil {
			return err
		}
		notes, err := plan.KeepExisting(existing)
		if err != nil {
			return err
		}
		for _, note := range notes {
			s.warn("%s", note)
		}
	} else {
		s.warn("no cluster was checked, so applying these manifests may replace its HierarchyConfig, and copy objects with finalizers that HNC never copied; " +
			"run kubectl copse import hnc --apply on the cluster first, and then print them again from there")
	}
	if len(plan.Uncopied) == 0 {
		return o.print(s.out, plan)
	}
	lines := []string{"no manifests are printed, because Copse would then copy these objects, which have finalizers and which HNC never copied:"}
	for _, key := range plan.Uncopied {
		lines = append(lines, key.String())
	}
	return withCure(errors.New(strings.Join(lines, "\n")),
		"Run the import with --apply first. Or annotate each object %s=true, in the cluster and in any file that holds it, and run this command again.", v1alpha1.NoneAnnotation)
}

// readExisting reads what the printed manifests could overwrite. Copse need not be installed yet.
func (c *cluster) readExisting(ctx context.Context) (hnc.Existing, error) {
	namespaces, namespacesErr := c.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	config, configErr := c.copse.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	subnamespaces, subnamespacesErr := c.copse.Subnamespaces(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	quotas, quotasErr := c.copse.TreeQuotas(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	for _, err := range []error{namespacesErr, configErr, subnamespacesErr, quotasErr} {
		if err != nil && !apierrors.IsNotFound(err) {
			return hnc.Existing{}, fmt.Errorf("reading what is already set up in Copse: %w", err)
		}
	}
	return hnc.Existing{Config: config.Spec, Namespaces: namespaces.Items, Subnamespaces: subnamespaces.Items, Quotas: quotas.Items}, nil
}

// print writes YAML documents, or for JSON one List, with no status and nothing that a server fills in.
func (o *importOptions) print(out *terminal, plan *hnc.Plan) error {
	items := []map[string]any{}
	for _, object := range plan.Objects() {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		delete(fields, "status")
		if fields["kind"] == "Namespace" {
			delete(fields, "spec")
		}
		items = append(items, fields)
	}
	if o.output == asJSON {
		return o.output.print(out, map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
	}
	for i, item := range items {
		if i > 0 {
			out.line("---")
		}
		if err := o.output.print(out, item); err != nil {
			return err
		}
	}
	return nil
}
