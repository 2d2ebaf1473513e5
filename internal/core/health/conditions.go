package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

// condition is an entry of a list of conditions. Any field may be empty.
type condition struct {
	name, status, reason, message, severity string
	since                                   time.Time
	generation                              int64
	hasGeneration                           bool
}

func (c condition) isTrue() bool  { return strings.EqualFold(c.status, "true") }
func (c condition) isFalse() bool { return strings.EqualFold(c.status, "false") }

func (c condition) isOlderThan(generation int64) bool {
	return c.hasGeneration && c.generation < generation
}

// String formats the condition for a message, as in "Ready is False (BuildFailed): no such file".
func (c condition) String() string {
	text := c.name + " is " + cmp.Or(c.status, "set")
	if c.reason != "" {
		text += " (" + c.reason + ")"
	}
	if c.message != "" {
		text += ": " + c.message
	}
	return text
}

func readCondition(name string, fields map[string]any) condition {
	c := condition{
		name: cmp.Or(textAt(fields, "type"), name), reason: textAt(fields, "reason"),
		message: textAt(fields, "message"), severity: textAt(fields, "severity"),
	}
	for _, key := range []string{"state", "status"} {
		if status := fields[key]; status != nil {
			c.status = fmt.Sprint(status) // some controllers write a boolean
		}
	}
	c.since, _ = time.Parse(time.RFC3339, textAt(fields, "lastTransitionTime")) // zero if there is none
	c.generation, c.hasGeneration = numberOf(fields["observedGeneration"])
	return c
}

func isReadable(conditions any) bool {
	switch conditions.(type) {
	case nil, []any, map[string]any:
		return true
	}
	return false
}

// conditionsIn returns the conditions in parent's field conditions, which is a list or a map by type, and in its field condition.
// Where a controller keeps a history there, only the latest of each type counts.
func conditionsIn(parent map[string]any) (all []condition) {
	if only, isMap := parent["condition"].(map[string]any); isMap && only["type"] != nil {
		all = append(all, readCondition("", only))
	}
	byType, _ := parent["conditions"].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(byType)) {
		if fields, isMap := byType[name].(map[string]any); isMap {
			all = append(all, readCondition(name, fields))
		}
	}
	positions := map[string]int{}
	for _, fields := range objects.Entries(parent, "conditions") {
		c := readCondition("", fields)
		switch at, isRepeated := positions[c.name]; {
		case c.name == "":
		case !isRepeated:
			positions[c.name] = len(all)
			all = append(all, c)
		case c.since.After(all[at].since):
			all[at] = c
		case c.since.Equal(all[at].since): // nothing says which is the latest
			all = append(all, c)
		}
	}
	return all
}

func conditionsOf(object *unstructured.Unstructured) []condition {
	status, _ := object.Object["status"].(map[string]any)
	return conditionsIn(status)
}

// conditionOf returns the object's condition of the given type, or an empty condition if it has none.
func conditionOf(object *unstructured.Unstructured, name string) condition {
	for _, fields := range objects.Entries(object.Object, "status", "conditions") {
		if fields["type"] == name {
			return readCondition(name, fields)
		}
	}
	return condition{}
}

var (
	// summaries are the types of condition that speak for the whole object.
	summaries = wordSet(`ready available healthy programmed succeeded successful complete completed established`)
	// essentials are the last words of the condition types that count when false even beside a true Ready, such as DatabaseReady.
	essentials = summaries.Union(wordSet(`synced reconciled applied accepted valid refs success`))
	// decisions are the condition types that are false when a controller has looked at the object and turned it down.
	decisions = wordSet(`accepted admitted valid`)
	// activities are the last words of the condition types that are false when an object is merely idle or has finished.
	activities = wordSet(`active running`)
	// midways are the last words of the reasons that sound good but are given during a rollout, such as ReplicaSetUpdated.
	midways = activities.Union(wordSet(`updated`))
	// exemptions are texts that, in a reason, show that a condition is false because it does not apply.
	exemptions = []string{"disabled", "notenabled", "notrequired", "notneeded", "notapplicable", "notrequested"}
	// finalReasons are the reasons that say that the controller will not get further until someone acts.
	finalReasons = wordSet(`failed denied rejected aborted invalid invalidspec specinvalid invalidconfig invalidconfiguration
		progressdeadlineexceeded backofflimitexceeded deadlineexceeded retriesexceeded`)
	// dependencyHints are texts that, in a message, show that an error is only a wait for something else.
	dependencyHints = []string{"waiting for", "not yet", "not ready", "resolve references"}
	timeoutHints    = []string{"timeout", "timed out"}
)

// addConditions adds the evidence of the object's own conditions or, if path is set, of those of a part such as a listener.
func (e *evidence) addConditions(all []condition, path string) {
	// The summaries come first, since theirs is the message to show.
	for _, wantsSummary := range []bool{true, false} {
		for _, c := range all {
			if name := phraseOf(c.name); summaries.Has(name.joined()) == wantsSummary {
				e.addCondition(c, name, path)
			}
		}
	}
}

func (e *evidence) addCondition(c condition, name phrase, path string) {
	w, isAgainst := e.weigh(c, name)
	if path != "" {
		w = min(w, erring) // one part's failure need not be the end of the whole
		c.name = path + ": " + c.name
	}
	isSummary := summaries.Has(name.joined())
	switch {
	// A stale step such as TestSuccess is ignored: it need not be taken again, and a current summary says that this generation needs no more.
	case c.isOlderThan(e.generation) && e.hasCurrentSummary && path == "" && !isAgainst && !isSummary:
	case c.isOlderThan(e.generation):
		// A controller need not write a minor condition again for each generation.
		if isAgainst || isSummary || essentials.Has(name.last()) {
			e.addAgainst(min(pending, w), "%s is for generation %d, but the object is at generation %d", c.name, c.generation, e.generation)
		}
	case isAgainst:
		e.add(w, finding{message: c.String(), since: c.since, isDoubt: w == partial && c.isTrue()})
	case !c.isTrue():
	case isSummary && path == "":
		e.hasCurrentSummary = e.hasCurrentSummary || c.hasGeneration
		e.addFor(summary)
	case name.meaning().isGood():
		e.addFor(indirect)
	}
}

// weigh reports whether a condition counts against its object, and how much. If it does not, w is the weight that it has when stale.
func (e *evidence) weigh(c condition, name phrase) (w weight, isAgainst bool) {
	meant, reason := name.meaning(), phraseOf(c.reason)
	// Some controllers write only the conditions that hold, with no status.
	if c.isTrue() || c.status == "" {
		return e.weighTrue(c, name)
	}
	switch {
	case meant == meansPending && finalReasons.Has(reason.joined()): // Progressing is False for ProgressDeadlineExceeded
		return failing, true
	case meant >= meansNotUp, containsAny(reason.joined(), exemptions) && !summaries.Has(name.joined()):
		return slight, false
	case meant == meansNothing && strings.HasSuffix(name.last(), "able"): // Upgradeable says what could be done to it
		return slight, false
	}
	trouble := troubleOf(c)
	switch {
	case trouble == erring && name.joined() == "succeeded" && c.isFalse(): // by the API conventions, this is final
		return failing, true
	case summaries.Has(name.joined()):
		return trouble, true
	case decisions.Has(name.joined()) && c.isFalse() && vocabulary[reason.joined()] != meansPending:
		return max(trouble, erring), true
	case c.severity == "Info": // by Knative's convention, it has no part in Ready
		return partial, meant != meansNothing
	case trouble > pending:
		return erring, true
	case meant == meansNothing:
		e.isUnclear = e.isUnclear || !name.has(negations) && !offers.Has(name.joined())
		return slight, false
	case essentials.Has(name.last()):
		return pending, true
	case activities.Has(name.last()):
		return slight, true
	}
	return partial, true
}

func (e *evidence) weighTrue(c condition, name phrase) (w weight, isAgainst bool) {
	meant, reason := name.meaning(), phraseOf(c.reason).meaning()
	switch {
	case meant == meansFailed && (len(name) == 1 || finalReasons.Has(name.joined()) || name.last() == "terminal"):
		return failing, true
	case meant >= meansError:
		return erring, true
	// A Deployment, and all that imitates it, stays Progressing for the reason NewReplicaSetAvailable.
	case meant == meansPending && name.joined() == "progressing" && reason.isGood() && !midways.Has(phraseOf(c.reason).last()):
		return slight, false
	case meant == meansPending:
		e.isWorking = e.isWorking || !c.isOlderThan(e.generation) && (name.joined() == "progressing" || name.joined() == "reconciling")
		return min(troubleOf(c), erring), true
	case !meant.isGood():
		return slight, meant == meansNotUp || reason >= meansError
	case reason >= meansError && vocabulary[phraseOf(c.reason).last()] >= meansError: // Completed for the reason Failed
		return troubleOf(c), true
	// Running may be said of the controller's own work, as with the message "Running reconciliation".
	case name.isUnderWay() && (e.isTask || phraseOf(c.message).startsWithAction()):
		return partial, true
	case reason >= meansPending && !summaries.Has(name.joined()):
		return partial, true
	}
	return pending, false
}

// containsAny reports whether text, in any case, contains one of parts, which must be in lower case.
func containsAny(text string, parts []string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// troubleOf says how serious an unhealthy condition is, from its reason, message and severity.
func troubleOf(c condition) weight {
	reason := phraseOf(c.reason)
	meant := reason.meaning()
	if meant == meansNothing {
		meant = phraseOf(c.message).meaning()
	}
	isWaiting := containsAny(c.message, dependencyHints) && !containsAny(c.message, timeoutHints)
	switch {
	case strings.EqualFold(c.status, "unknown"):
		return pending
	case finalReasons.Has(reason.joined()):
		return failing
	case !isWaiting && (meant >= meansError || c.severity == "Error"):
		return erring
	}
	return pending
}
