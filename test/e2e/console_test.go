package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// consoleCommand is one "$ " command in a page's console block, with the output that the page shows.
//
// The real output must equal the shown one, with these exceptions:
//   - A run of spaces matches any other.
//   - An age in seconds, such as 5s, matches any age under an hour.
//   - "..." matches the rest of a line or any part of it. Alone on a line, it matches any number of lines.
//
// The command must fail if the page shows an error, and must succeed otherwise.
type consoleCommand struct {
	line   int
	script string
	shown  string
}

var (
	consoleFence = regexp.MustCompile("^[ >]*(```+|~~~+) *console")
	heredocStart = regexp.MustCompile(`<<'?(\w+)'?`)
	// A pipe, a list or a substitution could hide a write, so a command that has one does not match.
	readingCommand = regexp.MustCompile("^kubectl (get|auth can-i|copse (get|quota|tree|wait|who|why)) [^|;&`$\n]*$|^kubectl copse tree$")
	shownError     = regexp.MustCompile(`(?m)^(error:|Error from server)`)
	shownAge       = regexp.MustCompile(`\b\d+s\b`)
)

// parseConsoleBlocks returns the commands of all the console blocks in a page of Markdown.
func parseConsoleBlocks(page string) ([]consoleCommand, error) {
	var commands []consoleCommand
	lines := strings.Split(page, "\n")
	for i := 0; i < len(lines); i++ {
		if !consoleFence.MatchString(lines[i]) {
			continue
		}
		if lines[i] != "```console" {
			return nil, fmt.Errorf("line %d: open a console block with ```console alone, at the start of the line", i+1)
		}
		first := i + 1
		for i < len(lines) && lines[i] != "```" {
			i++
		}
		if i == len(lines) {
			return nil, fmt.Errorf("line %d: the console block is never closed", first)
		}
		block, err := parseConsoleBlock(lines[first:i], first+1)
		if err != nil {
			return nil, err
		}
		commands = append(commands, block...)
	}
	return commands, nil
}

func parseConsoleBlock(lines []string, firstLine int) ([]consoleCommand, error) {
	if len(lines) == 0 || !strings.HasPrefix(lines[0], "$ ") {
		return nil, fmt.Errorf("line %d: a console block must begin with a command, after \"$ \"", firstLine)
	}
	var (
		commands   []consoleCommand
		continues  bool
		heredocEnd string
	)
	for i, line := range lines {
		last := len(commands) - 1
		switch {
		case continues:
			commands[last].script += "\n" + line
		case heredocEnd != "":
			commands[last].script += "\n" + line
			if line == heredocEnd {
				heredocEnd = ""
			}
			continue
		case strings.HasPrefix(line, "$ "):
			commands = append(commands, consoleCommand{line: firstLine + i, script: strings.TrimPrefix(line, "$ ")})
		default:
			commands[last].shown += line + "\n"
			continue
		}
		continues = strings.HasSuffix(line, `\`)
		if start := heredocStart.FindStringSubmatch(line); start != nil {
			heredocEnd = start[1]
		}
	}
	if continues || heredocEnd != "" {
		return nil, fmt.Errorf("line %d: the block ends in the middle of this command", commands[len(commands)-1].line)
	}
	return commands, nil
}

// onlyReads reports whether the command is safe to run again.
func (c consoleCommand) onlyReads() bool { return readingCommand.MatchString(c.script) }

// compare checks the result of running the command against the page.
func (c consoleCommand) compare(output string, runErr error) error {
	var problem error
	switch showsError := shownError.MatchString(c.shown); {
	case runErr != nil && !showsError:
		problem = runErr
	case runErr == nil && showsError:
		problem = errors.New("it succeeded, but the page shows an error")
	case !c.outputPattern().MatchString(squeezeSpaces(output)):
		problem = errors.New("its output differs")
	default:
		return nil
	}
	return fmt.Errorf("line %d: $ %s\n%w\nThe page shows:\n%sThe command printed:\n%s", c.line, c.script, problem, c.shown, output)
}

func (c consoleCommand) outputPattern() *regexp.Regexp {
	var pattern strings.Builder
	for line := range strings.Lines(squeezeSpaces(c.shown)) {
		if line == "...\n" {
			pattern.WriteString(`(.*\n)*`)
			continue
		}
		line = regexp.QuoteMeta(line)
		line = strings.ReplaceAll(line, `\.\.\.`, `.*`)
		pattern.WriteString(shownAge.ReplaceAllLiteralString(line, `(\d+s|\d+m|\d+m\d+s)`))
	}
	return regexp.MustCompile("^" + pattern.String() + "$")
}

// squeezeSpaces leaves one space between words, and none at either end of a line.
func squeezeSpaces(text string) string {
	var squeezed strings.Builder
	for line := range strings.Lines(text) {
		squeezed.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return squeezed.String()
}

func TestConsoleBlocksAreSplitIntoCommands(t *testing.T) {
	t.Parallel()
	page := "```sh\n$ not run\n```\n```console\n$ a \\\n  b <<EOF\n$ text \\\nEOF\none\n\ntwo\n$ c\n```\nprose\n```console\n$ d\nthree\n```\n"
	var got []string
	for _, command := range succeeds(parseConsoleBlocks(page))(t) {
		got = append(got, fmt.Sprintf("%d|%s|%s", command.line, command.script, command.shown))
	}
	expect(t, equal(got, []string{"5|a \\\n  b <<EOF\n$ text \\\nEOF|one\n\ntwo\n", "12|c|", "16|d|three\n"}))

	for _, bad := range []string{
		"```console\noutput\n```", "```console\n```", "```console\n$ a", "```console\n$ a \\\n```", "```console\n$ a <<EOF\n```", "  ```console\n  $ a\n  ```",
	} {
		if errorOf(parseConsoleBlocks(bad)) == nil {
			t.Errorf("want an error for %q", bad)
		}
	}
}

func TestConsoleOutputMayDifferOnlyInSpacesAgesAndEllipses(t *testing.T) {
	t.Parallel()
	failed := errors.New("exit status 1")
	for _, test := range []struct {
		shown, output string
		runErr        error
		passes        bool
	}{
		{"web   5s\n", "web 2m10s  \n", nil, true},
		{"pod/web-... patched\n", "pod/web-x7 patched\n", nil, true},
		{"a\n...\nd\n", "a\nb\nc\nd\n", nil, true},
		{"error: no\n", "error: no\n", failed, true},
		{"cpu 500m\n", "cpu 600m\n", nil, false},
		{"a.c\n", "abc\n", nil, false},
		{"a ...\n", "a b\nc\n", nil, false},
		{"a\n", "Warning: b\na\n", nil, false},
		{"a\nb\n", "a\n", nil, false},
		{"", "a\n", nil, false},
		{"...\n", "error: no\n", failed, false},
		{"error: no\n", "error: no\n", nil, false},
	} {
		err := consoleCommand{shown: test.shown}.compare(test.output, test.runErr)
		if (err == nil) != test.passes {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestOnlyConsoleCommandsThatReadAreRetried(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]bool{
		"kubectl copse tree":                             true,
		"kubectl get pods -n shop --as alice":            true,
		"kubectl copse create get -n shop":               false,
		"kubectl get pods -o name | xargs kubectl label": false,
		"kubectl get pods $(kubectl delete pod web)":     false,
	} {
		if got := (consoleCommand{script: script}).onlyReads(); got != want {
			t.Errorf("%s: got %t, want %t", script, got, want)
		}
	}
}
