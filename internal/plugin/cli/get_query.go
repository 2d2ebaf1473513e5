package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// getQuery says which objects of one type are wanted, and in which form. It does not change once it is in use.
type getQuery struct {
	client   rest.Interface
	mapping  *meta.RESTMapping
	selected metav1.ListOptions
	// names is empty if objects of any name are wanted.
	names sets.Set[string]
	// isFromCategory says that the user did not name the type, but only a category such as all.
	isFromCategory bool
	// asTable asks for kubectl's columns. A table has only each object's metadata, unless needsWholeObjects is set.
	asTable, needsWholeObjects bool
}

func (q *getQuery) String() string { return q.mapping.Resource.GroupResource().String() }

func (q *getQuery) isCopses() bool {
	return q.mapping.Resource.Group == v1alpha1.SchemeGroupVersion.Group
}

// queriesFor returns one query for each type that the arguments name, in their order.
func (o *getOptions) queriesFor(c *cluster, args []string, asTable bool) ([]*getQuery, error) {
	wanted, err := splitGetArguments(args)
	if err != nil {
		return nil, withCure(err, "Write TYPE[,TYPE...] [NAME...], or TYPE/NAME for each object.")
	}
	var queries []*getQuery
	for _, one := range wanted {
		mappings, isCategory, err := c.namespacedTypesOf(one.typeName)
		if err != nil {
			return nil, err
		}
		if isCategory && len(one.names) > 0 {
			return nil, withCure(fmt.Errorf("%s stands for several types, so it takes no name", one.typeName), "Name the object's own type.")
		}
		for _, mapping := range mappings {
			at := slices.IndexFunc(queries, func(q *getQuery) bool { return q.mapping.Resource.GroupResource() == mapping.Resource.GroupResource() })
			if at < 0 {
				at = len(queries)
				queries = append(queries, &getQuery{
					client: c.kube.CoreV1().RESTClient(), mapping: mapping, selected: o.selected, names: sets.New[string](), isFromCategory: true, asTable: asTable,
				})
			}
			queries[at].names.Insert(one.names...)
			queries[at].isFromCategory = queries[at].isFromCategory && isCategory
		}
	}
	for _, q := range queries {
		q.needsWholeObjects = *o.printFlags.HumanReadableFlags.SortBy != "" || o.watches && q.isCopses()
		if len(q.names) == 1 {
			byName := fields.OneTermEqualSelector(metav1.ObjectNameField, q.names.UnsortedList()[0])
			q.selected.FieldSelector = strings.TrimPrefix(q.selected.FieldSelector+","+byName.String(), ",")
		}
	}
	return queries, nil
}

type typeAndNames struct {
	typeName string
	names    []string
}

// splitGetArguments reads TYPE[,TYPE...] [NAME...] or TYPE/NAME... kubectl's own reader cannot be used without also fetching from one namespace.
func splitGetArguments(args []string) (wanted []typeAndNames, err error) {
	hasSlash := func(arg string) bool { return strings.Contains(arg, "/") }
	if slices.Contains(args, "") {
		return nil, errors.New("an argument is empty")
	}
	if !slices.ContainsFunc(args, hasSlash) {
		for _, typeName := range resource.SplitResourceArgument(args[0]) {
			wanted = append(wanted, typeAndNames{typeName, args[1:]})
		}
		return wanted, nil
	}
	for _, arg := range args {
		typeName, name, _ := strings.Cut(arg, "/")
		if typeName == "" || name == "" || hasSlash(name) || strings.Contains(typeName, ",") {
			return nil, fmt.Errorf("%q is not TYPE/NAME; if one argument has a slash, every argument must have that form", arg)
		}
		wanted = append(wanted, typeAndNames{typeName, []string{name}})
	}
	return wanted, nil
}

// namespacedTypesOf resolves a type, or a category such as all. Of a category it leaves out the types that are in no namespace.
func (c *cluster) namespacedTypesOf(name string) (mappings []*meta.RESTMapping, isCategory bool, err error) {
	discovery, err := c.ToDiscoveryClient()
	if err != nil {
		return nil, false, err
	}
	members, isCategory := restmapper.NewDiscoveryCategoryExpander(discovery).Expand(name)
	if !isCategory {
		mapping, err := c.namespacedMapping(name)
		return []*meta.RESTMapping{mapping}, false, err
	}
	for _, member := range members {
		mapping, err := c.mappingOf(member.String())
		if err != nil {
			return nil, true, err
		}
		if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
			mappings = append(mappings, mapping)
		}
	}
	if len(mappings) == 0 {
		return nil, true, inNoNamespace("the types of " + name)
	}
	return mappings, true, nil
}
