package health

import (
	"maps"
	"slices"
	"strings"
)

// commonUnits are what a status usually counts.
var commonUnits = []string{"Replicas", "Instances", "Members", "Nodes", "Pods"}

// addCounts compares fields such as readyReplicas with how many there should be. spec is nil for a part of a status.
func (e *evidence) addCounts(spec, status map[string]any, path string) {
	counts := counts{e, status, path}
	for _, unit := range commonUnits {
		counts.addTroubled(unit)
		counts.addUnit(spec, unit)
	}
	// Of other things, such as capacity, only those that are called ready have to be complete.
	for _, field := range slices.Sorted(maps.Keys(status)) {
		if unit, found := strings.CutPrefix(field, "ready"); found && unit != "" && !slices.Contains(commonUnits, unit) {
			counts.compare([]string{field}, counts.wanted(nil, unit)...)
		}
	}
	counts.compare([]string{"ready", "available"}, status["desired"], status["total"], status["size"], status["replicas"])
	counts.compare([]string{"numberReady", "numberAvailable", "updatedNumberScheduled"}, status["desiredNumberScheduled"])

	current, next := textAt(status, "currentRevision"), textAt(status, "updateRevision")
	if current != "" && next != "" && current != next {
		e.addAgainst(pending, "%s.currentRevision is not its updateRevision yet", path)
	}
}

// counts are the numbers in a status, or in the part of it at path.
type counts struct {
	*evidence
	fields map[string]any
	path   string
}

// wanted lists the places that may say how many there should be, the best first.
func (c counts) wanted(spec map[string]any, unit string) []any {
	plain := strings.ToLower(unit[:1]) + unit[1:]
	return []any{spec[plain], c.fields["desired"+unit], c.fields["expected"+unit], c.fields["total"+unit], c.fields[plain]}
}

func (c counts) compare(names []string, wantedIn ...any) {
	wanted, isKnown := firstNumber(wantedIn...)
	for _, name := range names {
		switch count, found := numberOf(c.fields[name]); {
		case !found || !isKnown:
		case count < wanted:
			c.addAgainst(pending, "%s.%s is %d of %d", c.path, name, count, wanted)
		case wanted > 0 && !strings.HasPrefix(name, "up"): // to be updated is not to be ready
			c.addFor(indirect)
		}
	}
}

func (c counts) addTroubled(unit string) {
	for _, trouble := range []string{"unavailable", "unready", "notReady", "unhealthy", "failed"} {
		if count := countAt(c.fields, trouble+unit); count > 0 {
			c.addAgainst(pending, "%s.%s%s is %d", c.path, trouble, unit, count)
		}
	}
}

func (c counts) addUnit(spec map[string]any, unit string) {
	c.compare([]string{"ready" + unit, "available" + unit, "healthy" + unit, "updated" + unit, "upToDate" + unit}, c.wanted(spec, unit)...)

	wanted, _ := firstNumber(c.wanted(spec, unit)...)
	all := countAt(c.fields, strings.ToLower(unit))
	updated, countsUpdated := numberOf(c.fields["updated"+unit])
	ready, countsReady := firstNumber(c.fields["available"+unit], c.fields["ready"+unit])
	switch {
	// A zero is often left out, so a status that counts updated replicas and no ready ones has none.
	case countsUpdated && !countsReady && wanted > 0:
		c.addAgainst(partial, "%s.ready%s is 0 of %d", c.path, unit, wanted)
	// During a rollout, enough replicas may be ready only because the old ones are still there.
	case countsUpdated && countsReady && updated < all && ready < all:
		c.addAgainst(pending, "%d of its %d %s are updated, and %d are ready", updated, all, strings.ToLower(unit), ready)
	}
}
