package health

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"copse.dev/copse/internal/core/objects"
)

// NoEvidence begins the message for an object whose status says nothing either way.
const NoEvidence = "its status does not say whether it is ready"

// advice introduces a suggested rule. Nothing follows that rule in a message, so that it is easy to copy.
const advice = "; if this status does mean ready, " +
	"set the target's ready field, or the CustomResourceDefinition's annotation copse.dev/ready, to: "

const ruleAdvice = NoEvidence + advice

// cause returns the message without the rule that it suggests, for use where another rule has decided.
func (h Health) cause() string {
	cause, _, _ := strings.Cut(h.Message, advice)
	return cause
}

var (
	// Only text that needs no escaping goes into a rule, since whoever writes a status could otherwise write CEL.
	plainName  = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]{0,62}$`)
	plainValue = regexp.MustCompile(`^[\w .:/-]{1,63}$`)
	keywords   = wordSet(`in true false null`)
)

// suggestRule returns a rule that is true of the object, from the most telling part of its status.
func suggestRule(object map[string]any) string {
	status, _ := object["status"].(map[string]any)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(status)) {
		if plainName.MatchString(name) && !keywords.Has(name) && status[name] != nil {
			names = append(names, name)
		}
	}
	for _, name := range names {
		if word := textAt(status, name); stateNames.Has(phraseOf(name).last()) && plainValue.MatchString(word) {
			return fmt.Sprintf("object.status.?%s.orValue('') == '%s'", name, word)
		}
	}
	if rule := conditionRule(status, "True"); rule != "" {
		return rule
	}
	for _, name := range names {
		if status[name] == true {
			return fmt.Sprintf("object.status.?%s.orValue(false)", name)
		}
	}
	if rule := conditionRule(status, "False"); rule != "" {
		return rule
	}
	for _, name := range names {
		if name != "observedGeneration" && name != "conditions" {
			return fmt.Sprintf("has(object.status.%s)", name)
		}
	}
	return "has(object.status)"
}

// conditionRule returns a rule on the last condition that has the wanted status, or "". A controller adds its final step's condition last.
func conditionRule(status map[string]any, wanted string) string {
	for _, fields := range slices.Backward(objects.Entries(status, "conditions")) {
		if name := textAt(fields, "type"); fields["status"] == wanted && plainValue.MatchString(name) {
			return fmt.Sprintf("object.status.?conditions.orValue([]).exists(c, c.type == '%s' && c.status == '%s')", name, wanted)
		}
	}
	return ""
}
