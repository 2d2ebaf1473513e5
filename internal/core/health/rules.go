package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"copse.dev/copse/internal/core/expr"
)

// Rules are a user's own test of health, as two CEL expressions. Either may be empty.
type Rules struct {
	Ready, Failed string
	// Fields are the fields of an object that the expressions read.
	Fields []string
	// source goes into messages, as in "the rule <source>for ready". It is empty for a target's rules.
	source string
}

// NewRules returns the Rules for two expressions, which must have been validated.
func NewRules(ready, failed string) Rules {
	rules := Rules{Ready: ready, Failed: failed}
	for _, rule := range []string{ready, failed} {
		if rule != "" {
			rules.Fields = append(rules.Fields, expr.Fields(rule)...)
		}
	}
	return rules
}

func (r Rules) readStatus() bool {
	return slices.ContainsFunc(r.Fields, func(field string) bool {
		outer, _, _ := strings.Cut(field, ".")
		return outer == "status" || outer == expr.WholeObject
	})
}

// Input returns the part of an object that rules run on: the given fields, less managedFields. It shares their values with the object.
func Input(object map[string]any, fields []string) map[string]any {
	if len(fields) == 0 {
		return nil
	}
	kept := maps.Clone(expr.Keep(object, fields))
	if metadata, found := kept["metadata"].(map[string]any); found {
		metadata = maps.Clone(metadata)
		delete(metadata, "managedFields")
		kept["metadata"] = metadata
	}
	return kept
}

// Judge applies the rules to an object. before is its health without them, and stands where they do not decide.
func (r Rules) Judge(object map[string]any, before Health) Health {
	as := func(state State, message string) Health {
		return Health{State: state, Message: message, Since: before.Since, report: before.report}
	}
	if before.State == Terminating || r.Ready == "" && r.Failed == "" {
		return before
	}
	if before.report == unreported && r.readStatus() {
		return as(InProgress, before.whyUnreported())
	}
	if r.Failed != "" {
		hasFailed, err := expr.Holds(r.Failed, object)
		switch {
		case hasFailed:
			return as(Failed, r.explain("failed is true", r.Failed, before))
		// An error is ignored while the status is behind, since an incomplete status may lack the field.
		case err != nil && before.report != reportedFailure:
			return as(Unknown, fmt.Sprintf("the rule %sfor failed cannot be evaluated: %v", r.source, err))
		}
	}
	if r.Ready == "" {
		return before
	}
	isReady, err := expr.Holds(r.Ready, object)
	isBehind := before.report == reportedFailure && r.readStatus()
	switch {
	case isReady && !isBehind:
		return as(Ready, "")
	// If the user gave no rule for failure, a failure that was found without the rules should still end the wait.
	case r.Failed == "" && (before.State == Failed || before.HasLastError):
		return before
	case isBehind:
		return as(InProgress, before.whyUnreported())
	case err != nil:
		return as(Unknown, fmt.Sprintf("the rule %sfor ready cannot be evaluated: %v", r.source, err))
	}
	return as(InProgress, r.explain("ready is false", r.Ready, before))
}

// explain returns the message for a rule's result, with any cause that the object itself gives. It cuts a long rule short to leave room.
func (r Rules) explain(result, rule string, before Health) string {
	if before.State == InProgress || before.State == Failed {
		return fmt.Sprintf("the rule %sfor %s: %.200s; %s", r.source, result, rule, before.cause())
	}
	return fmt.Sprintf("the rule %sfor %s: %s", r.source, result, rule)
}

// whyUnreported returns the message for an object whose status is behind: h's own, or a general one if a rule on the spec made h Ready.
func (h Health) whyUnreported() string {
	if h.State == Ready {
		return "its controller has not reported on its spec yet"
	}
	return h.Message
}
