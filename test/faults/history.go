package main

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"time"
)

// The resources that a history speaks of.
const (
	namespaces    = "namespaces"
	pods          = "pods"
	configMaps    = "configmaps"
	roles         = "roles"
	roleBindings  = "rolebindings"
	subnamespaces = "subnamespaces"
	treeQuotas    = "treequotas"
	quotaUsages   = "quotausages"
	hierarchies   = "effectivehierarchyconfigs"
	checks        = "readinesschecks"
	reports       = "readinessstatuses"
	policies      = "bindingpolicies"
	resolutions   = "bindingresolutions"
)

var (
	storedKinds = []string{subnamespaces, treeQuotas, checks, policies}
	views       = []string{quotaUsages, hierarchies, reports, resolutions}
)

type key struct{ resource, namespace, name string }

func (k key) String() string { return path.Join(k.resource, k.namespace, k.name) }

func namespaceKey(name string) key { return key{resource: namespaces, name: name} }

// object is what the guarantees need to know of one, of any type.
type object struct {
	isTerminating bool
	// deletedAt is when it began to terminate, and expiresAt is a Subnamespace's end.
	deletedAt, expiresAt time.Time
	// parent and depths are a namespace's labels. depths is by ancestor.
	parent string
	depths map[string]int
	// from is set on a copy.
	from string
	// limits and guaranteed are a TreeQuota's, by resource.
	limits, guaranteed map[string]int
	// isReady is a stored kind's condition.
	isReady bool
}

// state is what exists: in the host cluster's etcd, and of Copse's stored kinds.
type state map[key]object

// change is one write to the host cluster's etcd. next is nil for a delete.
type change struct {
	revision int64
	key      key
	next     *object
}

func (s state) apply(c change) {
	delete(s, c.key)
	if c.next != nil {
		s[c.key] = *c.next
	}
}

// isLive reports whether an object exists and is not on its way out.
func (s state) isLive(k key) bool {
	held, found := s[k]
	return found && !held.isTerminating
}

func (s state) keysOf(resource string) []key {
	return slices.DeleteFunc(slices.Collect(maps.Keys(s)), func(k key) bool { return k.resource != resource })
}

// ancestors are root first. In a cycle, a namespace is among its own.
func (s state) ancestors(namespace string) (above []string) {
	for parent := s[namespaceKey(namespace)].parent; parent != "" && !slices.Contains(above, parent); parent = s[namespaceKey(parent)].parent {
		above = append(above, parent)
	}
	slices.Reverse(above)
	return above
}

// charged lists what a quota in top counts: the objects of its subtree, or its descendants.
func (s state) charged(resource, top string) []key {
	return slices.DeleteFunc(s.keysOf(resource), func(k key) bool {
		if resource == namespaces {
			return !slices.Contains(s.ancestors(k.name), top)
		}
		return !s.isLive(k) || k.namespace != top && !slices.Contains(s.ancestors(k.namespace), top)
	})
}

// comesFromAbove reports whether an object is a copy whose source lies outside a quota's subtree.
func (s state) comesFromAbove(k key, top string) bool {
	from := s[k].from
	return from != "" && from != top && !slices.Contains(s.ancestors(from), top)
}

// isDue reports whether a namespace should hold a copy from a namespace.
func (s state) isDue(copied key, from string) bool {
	source := key{copied.resource, from, copied.name}
	return s.isLive(source) && s[source].from == "" && s.isLive(namespaceKey(copied.namespace)) && slices.Contains(s.ancestors(copied.namespace), from)
}

// copiesDue gives the namespace that each should come from. No two sources share a name.
func (s state) copiesDue() map[key]string {
	due, all := map[key]string{}, s.keysOf(namespaces)
	for _, source := range slices.Concat(s.keysOf(configMaps), s.keysOf(roles), s.keysOf(roleBindings)) {
		for _, namespace := range all {
			if copied := (key{source.resource, namespace.name, source.name}); s.isDue(copied, source.namespace) {
				due[copied] = source.namespace
			}
		}
	}
	return due
}

// value is what a request sets, and a later look must find.
type value string

const (
	absent  value = "absent"
	present value = "present"
)

func under(parent string) value { return value("under " + parent) }

func (s state) valueOf(k key) value {
	switch {
	case !s.isLive(k):
		return absent
	case k.resource == namespaces:
		return under(s[k].parent)
	}
	return present
}

type outcome string

const (
	done outcome = "done"
	// refused is one of Copse's verdicts. It has no effect.
	refused outcome = "refused"
	// failed may have had its effect or not.
	failed outcome = "failed"
	// unanswered may even have it later.
	unanswered outcome = "unanswered"
)

// request is one call of the workload. Those that write one key never overlap, unless unanswered.
type request struct {
	action     string
	about      key
	writes     map[key]value
	start, end time.Time
	outcome    outcome
	message    string
}

func (r request) String() string {
	return fmt.Sprintf("%s %s %s %v %s after %s %s",
		r.start.Format("15:04:05.000"), r.action, r.about, r.writes, r.outcome, r.end.Sub(r.start).Round(time.Millisecond), r.message)
}

// sight is what one watcher holds, or one replica lists.
type sight struct {
	who, resource string
	// namespace is "" for all.
	namespace string
	facts     map[key]string
}

// round is the history of one fault. It starts and ends with the workload at rest and all replicas in agreement.
type round struct {
	fault         string
	before, after state
	// changes lead from before to after, in etcd's order.
	changes []change
	// requests are this round's, and earlier those of the rounds before, by when they ended.
	requests, earlier []request
	// watchers and replicas are seen at the end.
	watchers, replicas []sight
	// alarms are those that Copse's etcd has raised, at the end.
	alarms []string
	// ended is when after was read.
	ended time.Time
}

// replay visits each change, with the state just after it.
func (r round) replay(visit func(c change, old object, existed bool, now state)) {
	now := maps.Clone(r.before)
	for _, c := range r.changes {
		old, existed := now[c.key]
		now.apply(c)
		visit(c, old, existed, now)
	}
}

// writeLife is how long after it was sent a write may land, or hold what was set aside for it.
const writeLife = 60 * time.Second

// lately lists the earlier requests with an outcome that ended within a time of this round's start.
func (r round) lately(outcomes ...outcome) []request {
	return slices.DeleteFunc(slices.Clone(r.earlier), func(earlier request) bool {
		return len(r.requests) == 0 || r.requests[0].start.Sub(earlier.end) > writeLife || !slices.Contains(outcomes, earlier.outcome)
	})
}
