package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxDepth is how far below status the parts of an object are read.
const maxDepth = 3

var (
	// stateNames are the last words in the name of a field that holds a word for health, such as phase or clusterState.
	stateNames = wordSet(`phase state status health result verdict stage progress lifecycle condition compliant`)
	// flagNames are the last words in the name of a field that is true when all is well.
	flagNames = wordSet(`ready readytouse available healthy succeeded success successful ok synced reconciled valid`)
	// settings are words that mark a field as telling how an object is set up, and not its health, as in highlyAvailable.
	settings = wordSet(`highly publicly privately externally`)
	// errorNames gives the weight of each field that is empty when all is well. By Cluster API's convention, a failure is final.
	errorNames = map[string]weight{
		"error": erring, "errors": erring, "errormessage": erring, "errormsg": erring, "errorreason": erring, "validationerrors": erring,
		"failuremessage": failing, "failurereason": failing,
	}
	// otherTimes are words that mark a field as being about the past or the future, as in lastState or desiredPhase.
	otherTimes = wordSet(`last previous prev history events desired target expected requested next spec template`)
)

// fieldPosition says where a field is in a status.
type fieldPosition struct {
	path  string
	depth int
	// isOwn marks a field that speaks for the whole object, as status.phase and status.health.status do.
	isOwn bool
	// inList marks a field of one of many entries, of which some may be past or optional.
	inList bool
	// explanation is the message or reason that stands beside the field, if any.
	explanation string
}

// isMain reports whether a field is about the object or one of its few main parts.
func (p fieldPosition) isMain() bool { return !p.inList && p.depth <= 2 }

// limit lowers the weight of a finding that is only about a part of the object.
func (p fieldPosition) limit(w weight) weight {
	switch {
	case p.isOwn:
		return w
	case p.inList || p.depth > 2:
		return slight
	case p.depth == 2:
		return min(w, pending)
	}
	return min(w, erring)
}

// addFields adds the evidence of a status's fields, other than its conditions, and of the parts that are nested in it.
func (e *evidence) addFields(fields map[string]any, parent fieldPosition) {
	explanation := cmp.Or(textAt(fields, "message"), textAt(fields, "reason"), textAt(fields, "phaseReason"))
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		name := phraseOf(key)
		w, isError := errorNames[name.joined()]
		if !isError && parent.depth == 0 && name.last() == "error" { // syncError, lastError
			w, isError = partial, true
		}
		if key == "conditions" || name.has(otherTimes) && !isError {
			continue
		}
		at := fieldPosition{path: parent.path + "." + key, depth: parent.depth + 1, inList: parent.inList, explanation: explanation}
		isDirect := parent.depth == 0 || parent.isOwn
		at.isOwn = isDirect && (stateNames.Has(name.joined()) || flagNames.Has(name.joined()))
		if isError {
			at.isOwn = isDirect
			e.addError(fields[key], w, at)
			continue
		}
		e.addField(name, fields[key], at)
	}
}

func (e *evidence) addField(name phrase, value any, at fieldPosition) {
	isFlag := flagNames.Has(name.joined()) || flagNames.Has(name.last()) && name.meaning().isGood() && !name.has(settings)
	switch value := value.(type) {
	case bool:
		if isFlag {
			e.addFlag(name, value, at)
		} else if value && len(name) == 1 && name.meaning() >= meansPending { // paused, failed
			e.addAgainst(at.limit(weightOf(name.meaning())), "%s is true", at.path)
		}
	case string:
		if isFlag {
			e.addFlagInText(name, value, at)
		} else if stateNames.Has(name.last()) {
			e.addWord(value, at)
		}
	case map[string]any:
		e.addPart(value, at)
	case []any:
		for i, entry := range value {
			if part, isMap := entry.(map[string]any); isMap {
				e.addPart(part, fieldPosition{path: at.path + "[" + strconv.Itoa(i) + "]", depth: at.depth, inList: true})
			}
		}
	}
}

func (e *evidence) addPart(part map[string]any, at fieldPosition) {
	// The bound on the path keeps long keys from being copied for each field below them.
	if at.depth > maxDepth || len(at.path) > maxPhraseLength {
		return
	}
	e.addConditions(conditionsIn(part), at.path)
	e.addFields(part, at)
	if at.depth == 1 && !at.inList {
		e.addCounts(nil, part, at.path)
	}
}

func (e *evidence) addWord(text string, at fieldPosition) {
	const unfinished = ", and it has not finished"
	describe := func(note string) string {
		if at.explanation != "" {
			note += ": " + at.explanation
		}
		return at.path + " is " + text + note
	}
	against := func(w weight) { e.addAgainst(at.limit(w), "%s", describe("")) }
	words := phraseOf(text)
	switch meant := words.meaningAsPhase(); {
	case meant < meansError && statesShortfall(text):
		against(pending)
	case len(words) == 0:
	// Active is also said of things that last, such as a ServiceExport.
	case e.isTask && words.joined() == "active":
		e.addDoubt(at.limit(partial), "%s", describe(unfinished))
	case e.isTask && words.isUnderWay() && meant < meansError:
		e.addDoubt(at.limit(pending), "%s", describe(unfinished))
	case meant == meansReady && at.isOwn:
		e.addFor(direct)
	case meant.isGood():
		e.addForPart(at)
	case meant == meansNotUp && !at.isOwn:
		against(slight)
	case words.isGuess():
		e.addDoubt(partial, "%s", describe(""))
	case meant == meansFailed && words.has(retries):
		against(erring)
	case meant >= meansNotUp:
		against(weightOf(meant))
	case at.isOwn || at.isMain():
		e.isUnclear = true
	}
}

// retries are words that show that a failure will be tried again, as in the phase FailedWillRetry.
var retries = wordSet(`retry retrying retryable`)

func (e *evidence) addForPart(at fieldPosition) {
	if at.isMain() {
		e.addFor(indirect)
	}
}

func weightOf(meant meaning) weight {
	switch meant {
	case meansFailed:
		return failing
	case meansError:
		return erring
	}
	return pending
}

func (e *evidence) addFlag(name phrase, isSet bool, at fieldPosition) {
	switch {
	// A name such as snapshotAvailable may be about something that the object does not need.
	case !isSet && len(name) > 1 && name.last() == "available":
		e.addDoubt(at.limit(partial), "%s is false", at.path)
	case !isSet && !at.isOwn:
		e.addDoubt(at.limit(pending), "%s is false", at.path)
	case !isSet:
		e.addAgainst(at.limit(pending), "%s is false", at.path)
	case at.isOwn:
		e.addFor(direct)
	default:
		e.addForPart(at)
	}
}

// addFlagInText adds the evidence of a flag that is written as text: "True", "False", or a count such as "2/3".
func (e *evidence) addFlagInText(name phrase, text string, at fieldPosition) {
	var got, wanted int
	_, err := fmt.Sscanf(text, "%d/%d", &got, &wanted)
	switch {
	case err == nil && got < wanted, statesShortfall(text):
		e.addAgainst(at.limit(pending), "%s is %s", at.path, text)
	case err == nil && wanted > 0:
		e.addForPart(at)
	case strings.EqualFold(text, "true"), strings.EqualFold(text, "false"):
		e.addFlag(name, strings.EqualFold(text, "true"), at)
	}
}

// addMessage adds the evidence of status.message, which counts only if its first word is an error, as in "Failed to connect".
func (e *evidence) addMessage(text string) {
	if words := phraseOf(text); len(words) > 0 && vocabulary[words[0]] >= meansError {
		e.addAgainst(partial, "status.message is: %s", text)
	}
}

func (e *evidence) addError(value any, w weight, at fieldPosition) {
	if list, isList := value.([]any); isList && len(list) > 0 {
		value = list[0]
	}
	text, _ := value.(string)
	if fields, isMap := value.(map[string]any); isMap {
		text = textAt(fields, "message")
	}
	if text != "" || value == true {
		e.addAgainst(at.limit(w), "%s is set: %s", at.path, text)
	}
}
