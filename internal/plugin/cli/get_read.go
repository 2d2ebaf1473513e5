package cli

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// getItem is one object that get has read.
type getItem struct {
	*unstructured.Unstructured
	// cells is its row, if the query asks for a table.
	cells []any
	// event is what happened to it. An object that was listed counts as added.
	event watch.EventType
}

func (i getItem) as(event watch.EventType) getItem {
	i.event = event
	return i
}

func byNamespaceAndName(a, b getItem) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// getList is the answer to a list in one namespace, or in all.
type getList struct {
	metav1.ListMeta
	namespace string
	columns   []metav1.TableColumnDefinition
	items     []getItem
}

func (q *getQuery) request(namespace string, options metav1.ListOptions) *rest.Request {
	resource := q.mapping.Resource
	prefix := path.Join("/apis", resource.GroupVersion().String())
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	request := q.client.Get().AbsPath(prefix).NamespaceIfScoped(namespace, namespace != metav1.NamespaceAll).Resource(resource.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	if !q.asTable {
		return request.SetHeader("Accept", "application/json")
	}
	if q.needsWholeObjects {
		request.Param("includeObject", string(metav1.IncludeObject))
	}
	return request.SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
}

func (q *getQuery) wants(item getItem) bool { return len(q.names) == 0 || q.names.Has(item.GetName()) }

func (q *getQuery) list(ctx context.Context, namespace string, onPage func(length int)) (getList, error) {
	whole := getList{namespace: namespace}
	err := listPages(q.selected, onPage, func(options metav1.ListOptions) (int, string, error) {
		answer := q.request(namespace, options).Do(ctx)
		if err := answer.Error(); err != nil {
			return 0, "", err
		}
		body, _ := answer.Raw() // it has no error
		page, err := q.decodeList(body)
		whole.ResourceVersion = page.ResourceVersion
		whole.items = append(whole.items, page.items...)
		if whole.columns == nil {
			whole.columns = page.columns
		}
		return len(page.items), page.Continue, err
	})
	whole.items = slices.DeleteFunc(whole.items, func(item getItem) bool { return !q.wants(item) })
	return whole, err
}

func (q *getQuery) decodeList(body []byte) (getList, error) {
	if q.asTable {
		return decodeTable(body)
	}
	var objects unstructured.UnstructuredList
	if err := objects.UnmarshalJSON(body); err != nil {
		return getList{}, fmt.Errorf("reading the server's list: %w", err)
	}
	list := getList{ListMeta: metav1.ListMeta{ResourceVersion: objects.GetResourceVersion(), Continue: objects.GetContinue()}}
	for i := range objects.Items {
		list.items = append(list.items, getItem{Unstructured: &objects.Items[i], event: watch.Added})
	}
	return list, nil
}

// decodeEvent reads the object of a watch's event as a list of one. A bookmark's table may have no row.
func (q *getQuery) decodeEvent(body []byte) (getList, error) {
	if q.asTable {
		return decodeTable(body)
	}
	item := getItem{Unstructured: &unstructured.Unstructured{}}
	err := item.UnmarshalJSON(body)
	return getList{items: []getItem{item}}, err
}

func decodeTable(body []byte) (getList, error) {
	var table metav1.Table
	if err := json.Unmarshal(body, &table); err != nil {
		return getList{}, fmt.Errorf("reading the server's table: %w", err)
	}
	list := getList{ListMeta: table.ListMeta, columns: table.ColumnDefinitions}
	for _, row := range table.Rows {
		item := getItem{Unstructured: &unstructured.Unstructured{}, cells: row.Cells, event: watch.Added}
		if err := json.Unmarshal(row.Object.Raw, &item.Object); err != nil {
			return getList{}, fmt.Errorf("reading a row of the server's table: %w", err)
		}
		list.items = append(list.items, item)
	}
	return list, nil
}
