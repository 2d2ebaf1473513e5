package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	kubectlget "k8s.io/kubectl/pkg/cmd/get"

	"copse.dev/copse/internal/core/conditions"
)

type getOptions struct {
	printFlags *kubectlget.PrintFlags
	selected   metav1.ListOptions

	ignoresNotFound                   bool
	watches, watchesOnly, showsEvents bool
}

func newGet(s *session) *cobra.Command {
	o := getOptions{printFlags: kubectlget.NewGetPrintFlags()}
	command := &cobra.Command{
		Use:   "get (TYPE[,TYPE...] [NAME...] | TYPE/NAME...) -n NAMESPACE",
		Short: "List or watch objects in a namespace and its subtree",
		Long: `List or watch objects in a namespace and its subtree, with the arguments and flags of kubectl
get. Tables gain the columns NAMESPACE and, for copies, INHERITED FROM. The command warns of
each namespace where you may not list.

A NAME is looked up in every namespace, which requires permission to list. If a single name
matches a single object, that object is printed alone. Otherwise JSON, YAML and templates get
a List.

--watch follows namespaces as they join and leave the subtree, and continues across restarts
of Copse and kube-apiserver. With --output-watch-events, the objects of a namespace that leaves
are reported as DELETED.

A tenant's watches count towards the tree's cap (docs/reference/caps.md). So in a subtree of
over 32 namespaces, the command may notice a join or leave 10 seconds late. It also refuses to
open more than 200 watches on Copse's own kinds.`,
		Example: `  kubectl copse get all -n team-a
  kubectl copse get deploy,svc -n team-a -l app=shop -o wide
  kubectl copse get configmap settings -n team-a -o yaml
  kubectl copse get pods -n team-a -o custom-columns=NS:.metadata.namespace,NODE:.spec.nodeName
  kubectl copse get pods -n team-a --watch`,
		Args:              arguments(1, math.MaxInt),
		ValidArgsFunction: s.completeGetArguments,
		RunE: func(command *cobra.Command, args []string) error {
			o.watches = o.watches || o.watchesOnly
			printer, err := newGetPrinter(s, &o)
			if err != nil {
				return usageError(command, err)
			}
			c, err := s.cluster()
			if err != nil {
				return err
			}
			return o.run(command.Context(), s, c, printer, args)
		},
	}
	o.printFlags.AddFlags(command)
	flags := command.Flags()
	flags.StringVarP(&o.selected.LabelSelector, "selector", "l", "", "Label selector, such as app=shop")
	flags.StringVar(&o.selected.FieldSelector, "field-selector", "", "Field selector, such as status.phase=Pending")
	flags.BoolVar(&o.ignoresNotFound, "ignore-not-found", false, "Succeed even if no namespace has an object of a given name")
	flags.BoolVarP(&o.watches, "watch", "w", false, "After listing, print each change")
	flags.BoolVar(&o.watchesOnly, "watch-only", false, "Print each change, without listing first")
	flags.BoolVar(&o.showsEvents, "output-watch-events", false, "With --watch, say whether each object was added, modified or deleted")
	return command
}

// getResult is what the first list of one type has found.
type getResult struct {
	query *getQuery
	plan  readPlan
	// lists has an entry for each of the plan's places that could be read.
	lists []getList
	// items are those of the subtree, in the order of their namespaces.
	items []getItem
}

func (o *getOptions) run(ctx context.Context, s *session, c *cluster, printer *getPrinter, args []string) error {
	below, err := c.findSubtree(ctx, s.errOut)
	if err != nil {
		return err
	}
	queries, err := o.queriesFor(c, args, printer.isTable())
	if err != nil {
		return err
	}
	var results []getResult
	var failures []error
	for _, query := range queries {
		result, err := o.list(ctx, s, c, query, below)
		if err != nil {
			return fmt.Errorf("listing %s: %w", query, err)
		}
		switch {
		case len(result.lists) > 0:
			results = append(results, result)
			failures = append(failures, o.missingNames(c, result)...)
		case query.isFromCategory:
			s.warn("you may not list %s in %s or below it", query, c.namespace)
		default:
			failures = append(failures, mayNotList(query.String(), c.namespace))
		}
	}
	switch {
	case len(results) == 0 && len(failures) == 0:
		return mayNotList(args[0], c.namespace)
	case len(results) == 0, o.watches && len(failures) > 0:
		return errors.Join(failures...)
	case o.watches:
		return watchSubtree(ctx, s, c, printer, below, results)
	}
	return errors.Join(printer.printResults(results), errors.Join(failures...))
}

func mayNotList(what, top string) error {
	return withCure(fmt.Errorf("you may not list %s in %s or below it", what, top), "Ask an admin of %s for permission.", top)
}

func (o *getOptions) list(ctx context.Context, s *session, c *cluster, query *getQuery, below forest) (getResult, error) {
	result := getResult{query: query}
	if o.watches {
		result.plan = c.planWatch(ctx, query.mapping.Resource, below.names)
	} else {
		result.plan = c.planRead(ctx, query.mapping.Resource, below.names, listCost)
	}
	lists, forbidden, err := readAsPlanned(ctx, s.errOut, result.plan, func(ctx context.Context, namespace string, onPage func(int)) ([]getList, error) {
		list, err := query.list(ctx, namespace, onPage)
		return []getList{list}, err
	})
	if len(lists) > 0 && len(forbidden) > 0 {
		s.warn("you may not list %s in %s", query, conditions.FirstFew(forbidden))
	}
	result.lists = lists
	for _, list := range lists {
		result.items = append(result.items, list.items...)
	}
	result.items = slices.DeleteFunc(result.items, func(item getItem) bool { return !below.has(item.GetNamespace()) })
	slices.SortFunc(result.items, byNamespaceAndName)
	return result, err
}

// missingNames returns an error for each name that no namespace has. A watch waits for such objects instead.
func (o *getOptions) missingNames(c *cluster, result getResult) (errs []error) {
	if o.ignoresNotFound || o.watches {
		return nil
	}
	missing := result.query.names.Clone()
	for _, item := range result.items {
		missing.Delete(item.GetName())
	}
	for _, name := range sets.List(missing) {
		errs = append(errs, withCure(fmt.Errorf("%s %q not found in %s or below it", result.query, name, c.namespace),
			"Leave the name out to see what there is, or pass --ignore-not-found."))
	}
	return errs
}
