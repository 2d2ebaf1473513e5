package health

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// commonUnits are the things that a status usually counts, as in readyReplicas or totalNodes.
var commonUnits = []string{"Replicas", "Instances", "Members", "Nodes", "Pods"}

// readyCount is what the schema of a type says about status.readyReplicas and status.availableReplicas.
type readyCount uint8

const (
	// mayCountReady stands for a schema that is not known, or that allows any field.
	mayCountReady readyCount = iota
	alwaysCountsReady
	neverCountsReady
)

var (
	// fraction matches "1/3" and "1 of 3", and no part of a date or an address.
	fraction = regexp.MustCompile(`(?i)(?:^|[^\w./])(\d+) ?(?:/|of|out of) ?(\d+)(?:$|[^\w/])`)
	// noneReady matches "0 nodes available".
	noneReady = regexp.MustCompile(`(?i)(?:^|[^\w./])0 (?:\w+ ){0,2}(?:ready|available|healthy|running|up|online)\b`)
)

// statesShortfall reports whether a text counts fewer things than there should be.
func statesShortfall(text string) bool {
	text = text[:min(len(text), maxPhraseLength)]
	for _, match := range fraction.FindAllStringSubmatch(text, -1) {
		got, _ := numberOf(match[1])
		wanted, _ := numberOf(match[2])
		if got < wanted {
			return true
		}
	}
	return noneReady.MatchString(text)
}

// addCounts compares fields such as readyReplicas with how many there should be. spec is nil for a part of a status.
func (e *evidence) addCounts(spec, status map[string]any, path string) {
	counts := counts{e, status, path}
	for _, unit := range commonUnits {
		counts.addTroubled(unit)
		counts.addUnit(spec, unit)
	}
	// For any other unit, such as capacity, only a field whose name starts with "ready" has to reach the wanted number.
	for _, field := range slices.Sorted(maps.Keys(status)) {
		if unit, found := strings.CutPrefix(field, "ready"); found && unit != "" && !slices.Contains(commonUnits, unit) {
			counts.compare([]string{field}, counts.wanted(nil, unit)...)
		}
	}
	counts.compare([]string{"ready", "available"}, status["desired"], status["total"], status["size"], status["replicas"])
	counts.compare([]string{"numberReady", "numberAvailable", "updatedNumberScheduled"}, status["desiredNumberScheduled"])

	current, next := textAt(status, "currentRevision"), textAt(status, "updateRevision")
	if current != "" && next != "" && current != next {
		e.addAgainst(pending, "%s.currentRevision does not equal updateRevision yet", path)
	}
}

// counts adds the evidence of the numbers in a status, or in the part of it at path.
type counts struct {
	*evidence
	fields map[string]any
	path   string
}

// wanted returns the values of the fields that may say how many of a unit there should be, the most reliable first.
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
	all, countsAll := numberOf(c.fields[strings.ToLower(unit)])
	updated, countsUpdated := numberOf(c.fields["updated"+unit])
	ready, countsReady := firstNumber(c.fields["available"+unit], c.fields["ready"+unit])
	// A zero is often left out, so a status that should count its ready replicas and does not has none.
	lacksReady := !countsReady && wanted > 0
	isOwnReplicas := unit == "Replicas" && c.path == "status"
	const noCount = "%s.ready%s is not set, so Copse counts 0 of %d as ready"
	switch {
	case countsAll && all < wanted:
		c.addAgainst(pending, "%s.%s is %d of %d", c.path, strings.ToLower(unit), all, wanted)
	case lacksReady && isOwnReplicas && c.readyCount == neverCountsReady:
	case lacksReady && isOwnReplicas && (countsUpdated || c.readyCount == alwaysCountsReady):
		c.addDoubt(pending, noCount, c.path, unit, wanted)
	case lacksReady && countsUpdated:
		c.addDoubt(partial, noCount, c.path, unit, wanted)
	// During a rollout, enough replicas may be ready only because the old ones are still there.
	case countsUpdated && countsReady && updated < all && ready < all:
		c.addAgainst(pending, "%d of its %d %s are updated, and %d are ready", updated, all, strings.ToLower(unit), ready)
	}
}
