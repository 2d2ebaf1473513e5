package health

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// weight is how much one finding in a status counts against the object.
type weight int

const (
	// slight counts unless the object plainly says that it is ready. A part in the state Pending is an example.
	slight weight = iota
	// partial counts unless a summary condition, such as Ready, is true.
	partial
	pending
	// erring is an error that becomes a failure if it lasts.
	erring
	failing
)

// support is how strongly a status says that the object is ready. Zero means not at all.
type support int

const (
	// indirect is good news of a part or a step. It is enough only if all else in the status is understood.
	indirect support = iota + 1
	// direct is a field that speaks for the whole object, such as the phase Running.
	direct
	// summary is a true condition that speaks for the whole object, such as Ready.
	summary
)

// evidence gathers what the status of a custom resource says for and against its being ready.
type evidence struct {
	generation int64
	// isTask marks a kind that runs to an end, such as a Backup.
	isTask     bool
	readyCount readyCount

	support support
	// hasCurrentSummary is set by a true condition such as Ready that names the present generation.
	hasCurrentSummary bool
	// against holds the first finding of each weight, except that a certain finding replaces a doubt.
	against [failing + 1]finding
	// isUnclear is set by a phase, or a false condition, whose meaning is not known.
	isUnclear bool
	// isWorking says that the controller is still at work, so a failure may not be its last word.
	isWorking bool
}

type finding struct {
	message string
	since   time.Time
	// isDoubt marks a finding that may also be true of a healthy object. Its message then ends with a suggested rule.
	isDoubt bool
}

func (e *evidence) addFor(found support) { e.support = max(e.support, found) }

func (e *evidence) addAgainst(w weight, format string, args ...any) {
	e.add(w, finding{message: fmt.Sprintf(format, args...)})
}

func (e *evidence) addDoubt(w weight, format string, args ...any) {
	e.add(w, finding{message: fmt.Sprintf(format, args...), isDoubt: true})
}

func (e *evidence) add(w weight, found finding) {
	found.isDoubt = found.isDoubt || w == slight
	if first := e.against[w]; first.message == "" || first.isDoubt && !found.isDoubt {
		e.against[w] = found
	}
}

// byEvidence judges an object of a kind that Copse knows nothing about.
// whyStale is empty, unless the status is stale apart from some of its conditions. It is then the message that says so.
func byEvidence(object *unstructured.Unstructured, whyStale string, readyCount readyCount) Health {
	e := evidence{generation: object.GetGeneration(), isTask: phraseOf(object.GetKind()).namesTask(), readyCount: readyCount}
	spec, _ := object.Object["spec"].(map[string]any)
	switch status := object.Object["status"].(type) {
	case map[string]any:
		if !isReadable(status["conditions"]) {
			return Health{State: Unknown, Message: "its status cannot be read: status.conditions is not a list"}
		}
		e.addConditions(conditionsIn(status), "")
		// In a stale status only the conditions are read, since the other fields may still describe the generation before.
		if whyStale != "" {
			e.addAgainst(pending, "%s", whyStale)
			break
		}
		e.addFields(status, fieldPosition{path: "status"})
		e.addCounts(spec, status, "status")
		e.addMessage(textAt(status, "message"))
	case string:
		e.addWord(status, fieldPosition{path: "status", isOwn: true})
	}
	health := e.verdict(object)
	if field := suspendedBy(spec); field != "" && health.State != Failed {
		return inProgress("it is suspended: spec.%s is true", field)
	}
	if health.State == Unknown {
		health.Message, health.LacksEvidence = ruleAdvice+suggestRule(object.Object), true
	}
	return health
}

// unlessContradicted overrides a ready extension object's health if a one-word condition, such as Ready or Degraded, says otherwise. Longer
// ones, such as ControlPlaneHealthy, are Gardener's periodic health checks, which have no part in its protocol.
func unlessContradicted(health Health, object *unstructured.Unstructured) Health {
	e := evidence{generation: object.GetGeneration(), support: summary}
	e.addConditions(slices.DeleteFunc(conditionsOf(object), func(c condition) bool { return len(phraseOf(c.name)) > 1 }), "")
	if against := e.verdict(object); health.State == Ready && against.State != Ready {
		return against
	}
	return health
}

func (e *evidence) verdict(object *unstructured.Unstructured) Health {
	for w := failing; w >= slight; w-- {
		found := e.against[w]
		if found.message == "" || w == partial && e.support == summary || w == slight && e.support >= direct {
			continue
		}
		if w == failing && !e.isWorking {
			return Health{State: Failed, Message: found.message, Since: found.since}
		}
		if found.isDoubt {
			found.message = fmt.Sprintf("%.*s%s%s", maxPhraseLength, found.message, advice, suggestRule(object.Object))
		}
		return Health{State: InProgress, Message: found.message, Since: found.since, HasLastError: w >= erring}
	}
	if e.support >= direct || e.support == indirect && !e.isUnclear {
		return Health{State: Ready}
	}
	return Health{State: Unknown}
}

// suspendedBy returns the spec field that tells the controller to leave the object alone, or "" if there is none.
func suspendedBy(spec map[string]any) string {
	for _, field := range []string{"suspend", "suspended", "pause", "paused"} {
		if spec[field] == true {
			return field
		}
	}
	return ""
}
