package propagation

import "slices"

// revocations records the namespaces that have had no turn for withdrawals since a source above them revoked access.
// Its zero value records nothing, which suits a replica that does not lead. The scheduler's mutex guards it.
type revocations struct {
	// highest has, for each such namespace, the highest source that it waits for.
	highest map[string]revoker
	// waiting counts those namespaces by the name of that source.
	waiting map[string]int
}

// revoker is a namespace whose sources have revoked access, and its level in its tree.
type revoker struct {
	name  string
	level int
}

func newRevocations() revocations {
	return revocations{highest: map[string]revoker{}, waiting: map[string]int{}}
}

func (r revocations) add(namespace string, from revoker) {
	earlier, isWaiting := r.highest[namespace]
	if r.highest == nil || isWaiting && earlier.level <= from.level {
		return
	}
	r.remove(namespace)
	r.highest[namespace] = from
	r.waiting[from.name]++
}

func (r revocations) remove(namespace string) {
	from, isWaiting := r.highest[namespace]
	if !isWaiting {
		return
	}
	delete(r.highest, namespace)
	r.waiting[from.name]--
	if r.waiting[from.name] == 0 {
		delete(r.waiting, from.name)
	}
}

// isAnyFrom reports whether some namespace still waits for a revocation from one of the sources.
func (r revocations) isAnyFrom(sources []string) bool {
	return slices.ContainsFunc(sources, func(name string) bool { return r.waiting[name] > 0 })
}
