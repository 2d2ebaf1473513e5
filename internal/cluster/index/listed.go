package index

import (
	"runtime"

	"copse.dev/copse/internal/core/objects"
)

// A large list does not fit in the processor's caches, and then most of its time goes to waiting for memory, one pointer after another.
// In a short loop those waits overlap. So each batch of objects is first read in such loops, which change nothing.
const (
	// Batch is how many objects are read ahead at a time. They must stay in the cache until they are used.
	Batch = 128
	// keysReadAhead bounds the labels that are read ahead, since tenants choose how many keys their selectors name.
	keysReadAhead = 4
)

// ReadAhead brings a text of each item into the processor's cache, with the pointers that lead to it.
func ReadAhead[T any](items []T, text func(*T) string) {
	var sum byte
	for i := range items {
		if read := text(&items[i]); read != "" {
			sum += read[0]
		}
	}
	runtime.KeepAlive(sum)
}

// listedObject is one item of a list.
type listedObject[Facts any] struct {
	key    objects.Key
	object *Object[Facts]
}

// byNamespace groups the items of a list.
func byNamespace[Facts any](items map[objects.Key]*Object[Facts]) map[string]*[]listedObject[Facts] {
	groups, batch := map[string]*[]listedObject[Facts]{}, make([]listedObject[Facts], 0, Batch)
	flush := func() {
		ReadAhead(batch, func(item *listedObject[Facts]) string { return item.key.Namespace })
		for _, item := range batch {
			group := groups[item.key.Namespace]
			if group == nil {
				group = new([]listedObject[Facts])
				groups[item.key.Namespace] = group
			}
			*group = append(*group, item)
		}
		batch = batch[:0]
	}
	for key, object := range items {
		batch = append(batch, listedObject[Facts]{key, object})
		if len(batch) == Batch {
			flush()
		}
	}
	flush()
	return groups
}

// readNamesAndLabels reads ahead what the test of a batch needs: each object's name, and the labels with some keys.
func readNamesAndLabels[Facts any](batch []listedObject[Facts], keys []string) {
	ReadAhead(batch, func(item *listedObject[Facts]) string { return item.key.Name })
	var labels int
	for _, item := range batch {
		labels += len(item.object.Labels)
	}
	runtime.KeepAlive(labels)
	values := make([]string, len(batch), Batch)
	for _, key := range keys {
		for i, item := range batch {
			values[i] = item.object.Labels[key]
		}
		ReadAhead(values, func(value *string) string { return *value })
	}
}
