package manual

import (
	"errors"
	"fmt"
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// kubernetesMessages are what Kubernetes, kubectl and Helm print around Copse's messages, or in place of them.
var kubernetesMessages = []string{
	"Error from server (%s): %s", "Error from server: %s", "Error: %s", "error: %s", "Warning: %s", "Error creating: %s",
	"Forbidden", "Invalid", "Conflict", "AlreadyExists", "NotFound", "BadRequest", "TooManyRequests", "ServiceUnavailable", "InternalError", "Timeout",
	"error when creating %q: %s", "%q is forbidden: %s", "The %s is invalid: %s", "%q is invalid: %s",
	"Invalid value: %s", "Required value: %s", "Unsupported value: %q: supported values: %s",
	"admission webhook %q denied the request: %s", "ValidatingAdmissionPolicy '%s' with binding '%s' denied request: %s",
	"Internal error occurred: %s", "failed calling webhook %q: %s", "failed to call webhook: %s",
	"the server is currently unable to handle the request",
}

var (
	// varying matches what differs from one message to the next: a format verb, a placeholder, "...", a quoted name or a number.
	varying = regexp.MustCompile(`%[-+#.*\d\[\]]*[a-zA-Z]|\.\.\.|"[^"\s]*"|\B'[^'\s]*'\B|\b\d\w*|\n|` + placeholder.String())
	word    = regexp.MustCompile(`[a-z]+`)
)

// fixedParts cuts a text at all that varies, and returns the words of each part that is left. It drops case and punctuation.
func fixedParts(text string) (parts [][]string) {
	for _, part := range varying.Split(text, -1) {
		if words := word.FindAllString(strings.ToLower(part), -1); len(words) > 0 {
			parts = append(parts, words)
		}
	}
	return parts
}

// phrases holds the fixed parts of some strings, in the form "| one part | another part |".
type phrases string

func phrasesOf(texts []string) phrases {
	var all strings.Builder
	for _, text := range texts {
		for _, words := range fixedParts(text) {
			all.WriteString("| " + strings.Join(words, " ") + " ")
		}
	}
	return phrases(all.String() + "|")
}

// covers reports whether the words are phrases put end to end, as concatenation and wrapped errors put them.
// The words may start and end in the middle of a phrase, but each phrase between must be whole.
func (p phrases) covers(words []string) bool {
	isCovered := make([]bool, len(words)+1) // by the number of words from the start
	isCovered[0] = true
	for from := range words {
		for to := from + 1; isCovered[from] && to <= len(words); to++ {
			wanted := " " + strings.Join(words[from:to], " ") + " "
			if from > 0 {
				wanted = "|" + wanted
			}
			if to < len(words) {
				wanted += "|"
			}
			isCovered[to] = isCovered[to] || strings.Contains(string(p), wanted)
		}
	}
	return isCovered[len(words)]
}

// literals returns the string literals of the programs, without those of tests and generated code.
func (f files) literals() (all []string) {
	for _, name := range f.named(".go") {
		folder, _, _ := strings.Cut(name, "/")
		if !slices.Contains([]string{"cmd", "internal", "pkg"}, folder) || strings.HasSuffix(name, "_test.go") || strings.Contains(name, "generated") {
			continue
		}
		var tokens scanner.Scanner
		tokens.Init(token.NewFileSet().AddFile(name, -1, len(f[name])), []byte(f[name]), nil, 0)
		for _, kind, quoted := tokens.Scan(); kind != token.EOF; _, kind, quoted = tokens.Scan() {
			if text, err := strconv.Unquote(quoted); kind == token.STRING && err == nil {
				all = append(all, text)
			}
		}
	}
	return all
}

// sourcePhrases has all that Copse and its chart can print.
var sourcePhrases = sync.OnceValue(func() phrases {
	f, _ := readRepository() // each test has already reported an error
	others := []string{f["internal/core/health/known.yaml"], f[chart+"/templates/refusals.yaml"], f[chart+"/templates/NOTES.txt"]}
	return phrasesOf(slices.Concat(f.literals(), kubernetesMessages, others))
})

func checkMessages(source phrases, text string) error {
	var errs []error
	for _, words := range fixedParts(text) {
		if !source.covers(words) {
			errs = append(errs, fmt.Errorf("the source has no message with %q; copy its wording, and write CAPITALS or ... for what varies", strings.Join(words, " ")))
		}
	}
	return errors.Join(errs...)
}

func TestMessageSamples(t *testing.T) {
	source := files{
		"internal/a.go":      `var _ = fmt.Errorf("the quota %q of %s has %d pods left, " + "so wait: %w", name, owner, left, err) // in a comment`,
		"internal/b.go":      "var _ = errors.New(`Copse's etcd is full`)",
		"internal/a_test.go": `var _ = "in a test"`,
	}
	known := phrasesOf(append(source.literals(), kubernetesMessages...))
	for text, want := range map[string]string{
		`the quota "budget" of NAMESPACE has 3 pods left, so wait: Copse's etcd is full`:               "",
		"Error from server (Forbidden): admission webhook \"NAME\" denied the request: the\nquota ...": "",

		"the quota NAME of NAMESPACE has 3 pods free, so wait": `"pods free so wait"`,
		"... pods left, wait: Copse's etcd is full":            `"pods left wait`,
		"Error from server (Forbidden): the tree is full":      "the tree is full",
		"in a comment": `"in a comment"`,
		"in a test":    `"in a test"`,
	} {
		expect(t, checkMessages(known, text), want)
	}
	expectOfBlocks(t, "text", map[string]string{"only Copse writes the status": "", "only gardeners write the status": "no message"})
}
