package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const asWideTable outputFormat = "wide"

type getOptions struct {
	output   outputFormat
	selected metav1.ListOptions
}

func newGet(s *session) *cobra.Command {
	var o getOptions
	command := &cobra.Command{
		Use:   "get TYPE[,TYPE...] -n NAMESPACE",
		Short: "List objects in a namespace and all below it",
		Example: `  kubectl copse get pods -n team-a
  kubectl copse get deploy,svc -n team-a -l app=shop -o wide
  kubectl copse get rolebindings -n team-a -o yaml`,
		Args:              arguments(1, 1),
		ValidArgsFunction: s.completeArguments(typeNames),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			return o.run(ctx, s, c, strings.Split(args[0], ","))
		}),
	}
	command.Flags().StringVarP(&o.selected.LabelSelector, "selector", "l", "", "Label selector, such as app=shop")
	command.Flags().StringVar(&o.selected.FieldSelector, "field-selector", "", "Field selector, such as status.phase=Pending")
	command.Flags().StringVarP((*string)(&o.output), "output", "o", "", "Print json, yaml or wide")
	completeFlag(command, "output", string(asJSON), string(asYAML), string(asWideTable))
	return command
}

func (o *getOptions) run(ctx context.Context, s *session, c *cluster, typeNames []string) error {
	if !slices.Contains([]outputFormat{forPeople, asWideTable, asJSON, asYAML}, o.output) {
		return withCure(fmt.Errorf("--output cannot be %q", o.output), "Use json, yaml or wide.")
	}
	below, err := c.subtree(ctx, c.namespace)
	if err != nil {
		return err
	}
	objects := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	for i, typeName := range typeNames {
		resource, err := c.namespacedType(typeName)
		if err != nil {
			return err
		}
		var forbidden []string
		var tables []metav1.Table
		if o.output == asJSON || o.output == asYAML {
			var items []unstructured.Unstructured
			items, forbidden, err = readEach(ctx, below.names, o.objectsOf(c, resource))
			objects.Items = append(objects.Items, items...)
		} else {
			tables, forbidden, err = readEach(ctx, below.names, o.tablesOf(c, resource))
		}
		switch {
		case err != nil:
			return fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
		case len(forbidden) == len(below.names):
			return withCure(fmt.Errorf("you may not list %s in %s or below it", resource.GroupResource(), c.namespace), "Ask an admin of %s for the right.", c.namespace)
		case len(forbidden) > 0:
			s.warn("you may not list %s in %s", resource.GroupResource(), conditions.FirstFew(forbidden))
		}
		if err := o.show(s, tables, resource, i > 0); err != nil {
			return err
		}
	}
	if o.output == asJSON || o.output == asYAML {
		return o.output.print(s.out, objects)
	}
	return nil
}

func (o *getOptions) objectsOf(c *cluster, resource schema.GroupVersionResource) func(context.Context, string) ([]unstructured.Unstructured, error) {
	return func(ctx context.Context, namespace string) ([]unstructured.Unstructured, error) {
		list, err := c.dynamic.Resource(resource).Namespace(namespace).List(ctx, o.selected)
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			list.Items[i].SetManagedFields(nil)
		}
		return list.Items, nil
	}
}

// tablesOf returns a function that lists one namespace's objects as a Table, with the columns that kubectl get shows.
func (o *getOptions) tablesOf(c *cluster, resource schema.GroupVersionResource) func(context.Context, string) ([]metav1.Table, error) {
	prefix := path.Join("/apis", resource.GroupVersion().String())
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	return func(ctx context.Context, namespace string) ([]metav1.Table, error) {
		var table metav1.Table
		answer := c.kube.CoreV1().RESTClient().Get().AbsPath(prefix).Namespace(namespace).Resource(resource.Resource).
			SpecificallyVersionedParams(&o.selected, metav1.ParameterCodec, metav1.SchemeGroupVersion).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do(ctx)
		if err := answer.Error(); err != nil {
			return nil, err
		}
		body, _ := answer.Raw()
		err := json.Unmarshal(body, &table)
		return []metav1.Table{table}, err
	}
}

// show prints the namespaces' tables as one, with a column that says where each copy is from.
func (o *getOptions) show(s *session, tables []metav1.Table, resource schema.GroupVersionResource, followsAnother bool) error {
	if len(tables) == 0 {
		return nil
	}
	isShown := func(column int) bool {
		return column < len(tables[0].ColumnDefinitions) && (tables[0].ColumnDefinitions[column].Priority == 0 || o.output == asWideTable)
	}
	rows, hasCopies := [][]styled{heading("NAMESPACE")}, false
	for i, column := range tables[0].ColumnDefinitions {
		if isShown(i) {
			rows[0] = append(rows[0], bold(strings.ToUpper(column.Name)))
		}
	}
	for _, table := range tables {
		for _, row := range table.Rows {
			var object metav1.PartialObjectMetadata
			if err := json.Unmarshal(row.Object.Raw, &object); err != nil {
				return fmt.Errorf("reading the server's table of %s: %w", resource.GroupResource(), err)
			}
			cells := []styled{plain(object.Namespace)}
			for i, cell := range row.Cells {
				if isShown(i) && cell != nil {
					cells = append(cells, plain(cell))
				} else if isShown(i) {
					cells = append(cells, plain(""))
				}
			}
			from := object.Labels[v1alpha1.InheritedFromLabel]
			rows, hasCopies = append(rows, append(cells, plain(from))), hasCopies || from != ""
		}
	}
	if len(rows) == 1 {
		s.errOut.line("No %s found in the subtree.", resource.GroupResource())
		return nil
	}
	if hasCopies {
		rows[0] = append(rows[0], bold("INHERITED FROM"))
	}
	if followsAnother {
		s.out.line("")
	}
	s.out.table("", rows)
	return nil
}
