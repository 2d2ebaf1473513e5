package watches

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"copse.dev/copse/internal/core/objects"
)

// Stored reads one of Copse's own kinds from its informer. The objects are shared: do not change them.
type Stored[T metav1.Object] struct {
	Informer cache.SharedIndexInformer
}

// Get returns one object.
func (s Stored[T]) Get(key objects.Key) (object T, found bool) {
	item, found, _ := s.Informer.GetIndexer().GetByKey(cache.NamespacedNameAsObjectName(key).String())
	if found {
		object = item.(T)
	}
	return object, found
}

// Keys lists the keys of all objects.
func (s Stored[T]) Keys() []objects.Key { return keysOf(s.Informer.GetIndexer().List()) }

// KeysIn lists the keys of the objects in the given namespaces.
func (s Stored[T]) KeysIn(namespaces ...string) []objects.Key {
	return s.indexed(cache.NamespaceIndex, namespaces)
}

// IndexByName adds the index that KeysNamed needs to the informer.
func (s Stored[T]) IndexByName() {
	utilruntime.Must(s.Informer.AddIndexers(cache.Indexers{metav1.ObjectNameField: func(item any) ([]string, error) {
		return []string{item.(T).GetName()}, nil
	}}))
}

// KeysNamed lists the keys of the objects that have one of the names, in any namespace.
func (s Stored[T]) KeysNamed(names ...string) []objects.Key {
	return s.indexed(metav1.ObjectNameField, names)
}

func (s Stored[T]) indexed(index string, values []string) []objects.Key {
	var keys []objects.Key
	for _, value := range values {
		items, err := s.Informer.GetIndexer().ByIndex(index, value)
		utilruntime.Must(err) // only a missing index fails
		keys = append(keys, keysOf(items)...)
	}
	return keys
}

// SendTo calls each handler in turn for every object that exists, and then whenever one is added, updated or deleted.
func (s Stored[T]) SendTo(handlers ...func(objects.Key)) {
	notify := func(item any) {
		name, err := cache.DeletionHandlingObjectToName(item)
		utilruntime.Must(err)
		for _, handle := range handlers {
			handle(name.AsNamespacedName())
		}
	}
	_, err := s.Informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		UpdateFunc: func(_, item any) { notify(item) },
		DeleteFunc: notify,
	})
	utilruntime.Must(err)
}

func keysOf(items []any) []objects.Key {
	keys := make([]objects.Key, len(items))
	for i, item := range items {
		keys[i] = objects.KeyOf(item.(metav1.Object))
	}
	return keys
}
