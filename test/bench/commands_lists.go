package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// listCase is a kind that can be listed.
type listCase struct {
	resource string
	// inRoot is how many the tenant finds in the root, and nil for a kind that is in no namespace. everywhere is how many there are.
	inRoot, everywhere amount
}

var listCases = []listCase{
	{"mynamespaces", nil, wholeTree},
	{"hierarchyconfigs", nil, just(1)},
	{"effectivehierarchyconfigs", just(1), wholeTree},
	{"subnamespaces", counting(func(i int) bool { return isOwned(i) && parentAt(i) == treeRoot }), counting(isOwned)},
	{"treequotas", just(1), furnished},
	{"quotausages", just(1), furnished},
	{"appliedquotas", just(1), appliedQuotas},
	{"readinesschecks", just(1), furnished},
	{"readinessstatuses", just(1), furnished},
	{"bindingpolicies", just(1), furnished},
	{"bindingresolutions", just(1), furnished},
	{"clusterbindingpolicies", nil, furnished},
	{"clusterbindingresolutions", nil, furnished},
}

// growingViews have a row for each namespace or object, so even one of them grows with the tree.
var growingViews = []string{"quotausages", "bindingresolutions"}

// appliedQuotas counts, for each namespace, the quotas on its path. The root and its first nine children all have one.
func appliedQuotas(size int) int {
	belowRoot := size - 1
	belowChildren := counting(func(i int) bool { return i > 0 && parentAt(i) != treeRoot })(size)
	return belowRoot + belowChildren + furnished(size)
}

func (c listCase) asCases() (cases []scaleCase) {
	requests := []listRequest{{who: asAdmin, resource: c.resource, want: c.everywhere}}
	if c.inRoot != nil {
		requests = append(requests, listRequest{who: asOwner, resource: c.resource, namespace: treeRoot, want: c.inRoot})
	} else if c.resource == "mynamespaces" {
		requests = append(requests, listRequest{who: asOwner, resource: c.resource, want: c.everywhere})
	}
	for _, request := range requests {
		name := fmt.Sprintf("List of all `%s`, %s", c.resource, request.who)
		if request.namespace != "" {
			name = fmt.Sprintf("List of the root's `%s`, %s", c.resource, request.who)
		}
		isFixed := request.want(100) == request.want(1000) && !slices.Contains(growingViews, c.resource)
		cases = append(cases, scaleCase{name, request.inBothForms, isFixed})
	}
	return cases
}

// listRequest is one list, and the number of items that it must have.
type listRequest struct {
	who                 caller
	resource, namespace string
	isTable             bool
	want                amount
}

// inBothForms lists as a program does, and then as kubectl get does.
func (r listRequest) inBothForms(ctx context.Context, g *grove) (float64, error) {
	asObjects, objectsErr := r.once(ctx, g)
	r.isTable = true
	asTable, tableErr := r.once(ctx, g)
	return asObjects + asTable, errors.Join(objectsErr, tableErr)
}

func (r listRequest) once(ctx context.Context, g *grove) (milliseconds float64, err error) {
	request := g.users[r.who].copse.RESTClient().Get().NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.resource)
	if r.isTable {
		request.SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
	}
	start := time.Now()
	body, err := request.DoRaw(ctx)
	milliseconds = millisecondsSince(start)
	if err != nil {
		return 0, err
	}
	var answer struct{ Items, Rows []struct{} }
	if err := json.Unmarshal(body, &answer); err != nil {
		return 0, err
	}
	if r.isTable {
		return milliseconds, expect("rows", len(answer.Rows), r.want(g.size))
	}
	return milliseconds, expect("items", len(answer.Items), r.want(g.size))
}
