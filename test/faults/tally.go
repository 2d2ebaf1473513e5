package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

type result struct {
	action  string
	outcome outcome
}

// tally counts requests.
type tally map[result]int

func tallyOf(requests []request) tally {
	counts := tally{}
	for _, r := range requests {
		counts[result{r.action, r.outcome}]++
	}
	return counts
}

func (t tally) covers(least tally) (err error) {
	for each, want := range least {
		if t[each] < want {
			err = errors.Join(err, fmt.Errorf("%q was %s %d times, of the %d wanted", each.action, each.outcome, t[each], want))
		}
	}
	return err
}

func (t tally) String() string {
	actions := sets.New[string]()
	for each := range t {
		actions.Insert(each.action)
	}
	lines := []string{fmt.Sprintf("%-22s %8s %8s %8s", "", done, refused, failed)}
	for _, action := range sets.List(actions) {
		lines = append(lines, fmt.Sprintf("%-22s %8d %8d %8d", action, t[result{action, done}], t[result{action, refused}], t[result{action, failed}]+t[result{action, unanswered}]))
	}
	return strings.Join(lines, "\n")
}

// pressure counts, by quota and resource, the creates that took the last place. It also counts the copies that passed a limit,
// the pods that only their guarantee had room for, and the namespaces that expired.
type pressure map[string]int

const (
	copiesPastALimit      = "copies past a limit"
	guaranteedInAFullTree = "guaranteed pods while others held all the rest"
	expiries              = "namespaces that expired"
)

func (p pressure) add(r round) {
	for range r.expired() {
		p[expiries]++
	}
	r.replay(func(c change, _ object, existed bool, now state) {
		if !existed && c.key.resource == pods && c.key.namespace == prod &&
			len(now.charged(pods, root))-len(now.charged(pods, prod)) == budgets[root][pods]-guaranteed[prod][pods] {
			p[guaranteedInAFullTree]++
		}
		for namespace, limits := range budgets {
			if limit, isLimited := limits[c.key.resource]; isLimited && !existed {
				switch held := now.charged(c.key.resource, namespace); {
				case !slices.Contains(held, c.key):
				case len(held) == limit:
					p[c.key.resource+" in "+namespace]++
				case len(held) > limit && now.comesFromAbove(c.key, namespace):
					p[copiesPastALimit]++
				}
			}
		}
	})
}

func (p pressure) String() string {
	var parts []string
	for _, limit := range slices.Sorted(maps.Keys(p)) {
		parts = append(parts, fmt.Sprintf("%s: %d", limit, p[limit]))
	}
	return strings.Join(parts, ", ")
}

// workloadWasReal fails a run in which some guarantee had nothing to judge.
func workloadWasReal(requests tally, filled pressure) error {
	least := tally{{"create " + pods, refused}: 1, {"create " + subnamespaces, refused}: 1, {"move", done}: 1, {"delete a parent", refused}: 1}
	for _, resource := range []string{pods, configMaps, roles, subnamespaces, treeQuotas, checks, policies} {
		least[result{"create " + resource, done}], least[result{"delete " + resource, done}] = 1, 1
	}
	least[result{"create " + roles, refused}] = 1
	least[result{createGate, done}], least[result{openGate, done}] = 1, 1
	least[result{renew, done}] = 1
	err := requests.covers(least)
	if filled[expiries] == 0 {
		err = errors.Join(err, errors.New("no namespace ever expired"))
	}
	if filled[copiesPastALimit] == 0 {
		err = errors.Join(err, errors.New("no copy met a full quota"))
	}
	if filled[guaranteedInAFullTree] == 0 {
		err = errors.Join(err, errors.New("no guarantee met a full quota"))
	}
	for resource := range budgets[root] {
		if filled[resource+" in "+root] == 0 {
			err = errors.Join(err, fmt.Errorf("the root's limit on %s was never reached", resource))
		}
	}
	return err
}
