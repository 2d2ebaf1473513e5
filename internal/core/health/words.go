package health

import (
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"
)

// meaning is what a phase, a condition's type or a reason says about health. Of two meanings, the greater one wins.
type meaning int

const (
	meansNothing meaning = iota
	// meansStep is a step on the way, such as Initialized. To have taken it proves nothing.
	meansStep
	// meansFine is good news that may be about one part only, such as Synced or DatabaseReady.
	meansFine
	meansReady
	// meansNotUp counts against an object only as its phase. As the type of a condition, Warning or Archiving is harmless.
	meansNotUp
	meansPending
	// meansError is trouble that a controller may get over, such as a timeout.
	meansError
	meansFailed
)

func (m meaning) isGood() bool { return m == meansFine || m == meansReady }

// maxPhraseLength bounds the work on a text that a tenant can write.
const maxPhraseLength = 200

// vocabulary gives the meaning of each known word, in lower case. An entry of several words, such as OutOfSync, is written without breaks.
var vocabulary = meanings(map[meaning]string{
	meansStep: `initialized initialised created scheduled admitted approved validated started launched submitted allocated assigned`,
	meansFine: `accepted applied attached compliant configured connected current done enabled exists finished good imported installed normal
		pass passed promoted provided provisioned published reachable reconciled registered released resolved resolvedrefs stable
		sync synced synchronized synchronised insync updated uptodate valid verified`,
	meansReady: `ready readytouse available healthy succeeded succeed success successful successfully complete completed running
		active bound deployed established programmed issued green online ok okay up operational serving live`,
	meansNotUp: `unknown warn warning warnings yellow orange amber inactive disabled stopped new none init partial partially
		deleted terminated shutdown closed skipped superseded
		aborting applying booting building canceling cancelling cloning configuring degrading destroying downgrading downloading draining
		expanding finalizing importing launching loading modifying promoting pulling rebalancing rebooting rebuilding removing repairing
		replacing resuming rolling scaling scheduling shrinking shutting suspending switching uninstalling validating`,
	meansPending: `pending progressing progress inprogress waiting wait awaiting queued reconciling creating updating upgrading deleting
		terminating initializing initialising provisioning deploying installing starting restarting stopping issuing resizing
		migrating restoring recovering bootstrapping preparing processing syncing scalingup scalingdown rollingout rollingupdate
		paused pausing suspended hibernated hibernating halted blocked maintenance fallback inconclusive
		notready unavailable missing notfound outofsync outofdate outdated stale drifted incomplete offline down unschedulable`,
	meansError: `unhealthy red critical failing backoff crashloop crashloopbackoff crashed timeout timedout exception err unreachable
		disconnected expired conflict conflicted forbidden unauthorized unsupported misconfigured misconfiguration broken bad
		problem lost faulted faulty corrupted exceeded unable cannot retry retrying`,
	meansFailed: `failed fail failure failures error errors errored fatal degraded stalled invalid aborted canceled cancelled
		rejected denied terminal unrecoverable`,
})

var (
	// offers are conditions that are false when all is well, though they end in a good word.
	offers    = wordSet(`updateavailable updatesavailable upgradeavailable newversionavailable`)
	negations = wordSet(`not no non never without`)
	// qualifiers keep a good last word from deciding, as in "waiting for the pods to be ready" or ROLLBACK_COMPLETE.
	qualifiers = wordSet(`for to until while with but waiting awaiting pending partial partially rollback delete deletion uninstall
		getting becoming almost nearly soon`)
	// actions are phases that name the work which is under way.
	actions = wordSet(`create update upgrade scale delete install deploy provision restart reconcile rollback suspend`)
	// tasks are things that run to an end. While one is running it is not ready.
	tasks = wordSet(`job run workflow backup restore build migration upgrade experiment task test execution scan snapshot import export`)
	// repetitions are words that mark a kind which starts tasks and has no end itself, as in ScheduledBackup.
	repetitions = wordSet(`scheduled cron periodic recurring continuous`)
	// topics are bad words that may only name a subject, as in FailureDomainsReady.
	topics = wordSet(`failure failures error errors exception timeout retry backoff conflict problem critical red terminal`)
	// endings say that the work which is named before them is over, as in ProvisioningSucceeded.
	endings = wordSet(`succeeded success successful successfully complete completed done finished`)
	// teardowns are work after which an object is not up.
	teardowns = wordSet(`deleting terminating stopping pausing suspending hibernating destroying removing uninstalling aborting canceling cancelling`)
)

func wordSet(words string) sets.Set[string] { return sets.New(strings.Fields(words)...) }

func meanings(lists map[meaning]string) map[string]meaning {
	byWord := map[string]meaning{}
	for meant, list := range lists {
		for word := range strings.FieldsSeq(list) {
			byWord[word] = meant
		}
	}
	return byWord
}

// phrase is the words of a text, in lower case.
type phrase []string

// phraseOf splits a text into words at changes of case and at non-letters, so DBNotReady, DB_NOT_READY and "db not ready" are the same.
func phraseOf(text string) (words phrase) {
	runs := strings.FieldsFunc(text[:min(len(text), maxPhraseLength)], func(r rune) bool { return !unicode.IsLetter(r) })
	for _, run := range runs {
		letters, start := []rune(run), 0
		for i := 1; i < len(letters); i++ {
			startsWord := unicode.IsLower(letters[i-1]) || i+1 < len(letters) && unicode.IsLower(letters[i+1])
			if unicode.IsUpper(letters[i]) && startsWord {
				words = append(words, strings.ToLower(string(letters[start:i])))
				start = i
			}
		}
		words = append(words, strings.ToLower(string(letters[start:])))
	}
	return words
}

func (p phrase) joined() string { return strings.Join(p, "") }

func (p phrase) has(words sets.Set[string]) bool { return slices.ContainsFunc(p, words.Has) }

func (p phrase) last() string {
	if len(p) == 0 {
		return ""
	}
	return p[len(p)-1]
}

// isUnderWay reports whether a phrase would mean unfinished work if it were said of a task.
func (p phrase) isUnderWay() bool { return p.last() == "running" || p.last() == "active" }

// startsWithAction reports whether a phrase is like "Creating the volume".
func (p phrase) startsWithAction() bool { return len(p) > 1 && strings.HasSuffix(p[0], "ing") }

func (p phrase) meaning() meaning {
	if len(p) == 0 || offers.Has(p.joined()) {
		return meansNothing
	}
	if meant, isKnown := vocabulary[p.joined()]; isKnown {
		return meant
	}
	if actions.Has(p.joined()) {
		return meansNotUp
	}
	worst := meansNothing
	for _, word := range p {
		worst = max(worst, meaningOfWord(word))
	}
	negation := slices.IndexFunc(p, negations.Has)
	switch {
	case negation >= 0 && negation+1 < len(p) && meaningOfWord(p[negation+1]) >= meansNotUp && meaningOfWord(p.last()) >= meansNotUp:
		return meansNothing // NoErrors, NotPaused
	case negation >= 0:
		return max(worst, meansPending)
	case worst < meansNotUp && strings.HasSuffix(p.joined(), "uptodate"):
		return meansFine
	case p.has(qualifiers), p.has(tasks) && p.isUnderWay():
		return max(worst, meansNotUp)
	case p.last() == "up": // ScaleUp
		return meansNotUp
	case len(p) == 2 && worst >= meansError: // FailedSync
		return worst
	case worst >= meansError && vocabulary[p.last()].isGood() && slices.ContainsFunc(p, statesTrouble): // DegradedModeActive
		return meansError
	// The last word is what is said of the others, as in FailureDomainsReady or ProvisioningSucceeded.
	case vocabulary[p.last()].isGood(), worst.isGood():
		return meansFine
	}
	return worst
}

func statesTrouble(word string) bool { return vocabulary[word] >= meansError && !topics.Has(word) }

// meaningAsPhase returns a phase's meaning. It is stricter than meaning: a good last word outweighs only the work that it calls finished.
// A phase that has both good and bad words is at worst an error, since it may tell of a recovery.
func (p phrase) meaningAsPhase() meaning {
	meant := p.meaning()
	_, isKnown := vocabulary[p.joined()]
	if isKnown || !meant.isGood() {
		return meant
	}
	for i, word := range p {
		isWork := word == "init" || strings.HasSuffix(word, "ing") && !teardowns.Has(word)
		isFinished := isWork && i+1 < len(p) && endings.Has(p[i+1])
		if ofWord := meaningOfWord(word); ofWord >= meansNotUp && !isFinished {
			meant = max(meant, min(ofWord, meansError))
		}
	}
	return meant
}

// isGuess reports whether all that speaks against a phase is an unknown word that ends in "ing", such as Streaming.
func (p phrase) isGuess() bool {
	rest := slices.DeleteFunc(slices.Clone(p), func(word string) bool {
		return vocabulary[word] == meansNothing && strings.HasSuffix(word, "ing")
	})
	return p.meaningAsPhase() == meansNotUp && p.last() != "up" && rest.meaningAsPhase() < meansNotUp
}

// namesTask reports whether the name of a kind is that of something which runs to an end.
func (p phrase) namesTask() bool { return tasks.Has(p.last()) && !p.has(repetitions) }

func meaningOfWord(word string) meaning {
	if meant, isKnown := vocabulary[word]; isKnown {
		return meant
	}
	for _, prefix := range []string{"un", "not", "non"} {
		if rest, found := strings.CutPrefix(word, prefix); found && vocabulary[rest].isGood() {
			return meansPending
		}
	}
	if strings.HasSuffix(word, "ing") {
		return meansNotUp
	}
	return meansNothing
}
