package cli

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/creack/pty"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/test/proptest"
)

// run is for command lines that need no cluster.
func run(t *testing.T, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	streams, _, out, errOut := genericiooptions.NewTestIOStreams()
	code = Run(t.Context(), args, streams)
	return out.String(), errOut.String(), code
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, command := range NewCommand().Commands() {
		if command.Example == "" {
			t.Errorf("%s has no example", command.Name())
		}
		for line := range strings.Lines(command.Example) {
			line, _, _ = strings.Cut(line, " > ")
			line, _, _ = strings.Cut(line, " | kubectl create ")
			args, isCommand := strings.CutPrefix(strings.TrimSpace(line), "kubectl copse ")
			if !isCommand {
				continue
			}
			found, rest, err := NewCommand().Find(strings.Fields(args))
			if err == nil {
				err = found.ParseFlags(rest)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", args, err)
			}
		}
	}
}

func TestMisuseSaysWhatToDo(t *testing.T) {
	for line, want := range map[string]string{
		"tre":                  "Did you mean this?",
		"create":               "kubectl copse create NAME -n PARENT",
		"tree a b":             "See kubectl copse tree --help.",
		"tree -o xml":          "use json or yaml",
		"create a --dry-run=x": "use --dry-run alone",
		"create a --ttl=3d":    "three days as 72h",
		"import":               "say what to import: hnc",
		"import capsule":       "kubectl copse import hnc",
	} {
		if _, stderr, code := run(t, strings.Fields(line)...); code != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit %d, want %q in:\n%s", line, code, want, stderr)
		}
	}
}

func TestTextIsShownAndNeverObeyed(t *testing.T) {
	runes := rapid.SampledFrom([]rune("a é✓%\"\\\n\r\t\x00\a\x1b\x7f\u0085\u009b\u2028\u202e😀"))
	proptest.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(runes).Draw(t, "text")
		var written strings.Builder
		out := newTerminal(&written)
		out.line("%s %v %q", text, red(text), []string{text})
		out.table("", [][]styled{{plain(text), bold(text), plain("end")}})
		if lines := strings.Count(written.String(), "\n"); lines != 2 {
			t.Fatalf("%d lines in %q", lines, &written)
		}
		for _, format := range []outputFormat{asJSON, asYAML} {
			start := written.Len()
			var back map[string]string
			err := format.print(out, map[string]string{"text": text})
			if printed := []byte(written.String()[start:]); err == nil && format == asJSON {
				err = json.Unmarshal(printed, &back)
			} else if err == nil {
				err = yaml.Unmarshal(printed, &back)
			}
			if err != nil || back["text"] != text {
				t.Fatalf("%s gives back %q: %v", format, back["text"], err)
			}
		}
		if strings.ContainsFunc(written.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Fatalf("a control character in %q", &written)
		}
	})
}

func TestColourNeedsATerminalAndCanBeTurnedOff(t *testing.T) {
	controller, tty, err := pty.Open()
	if err != nil {
		t.Skipf("no pseudo-terminal: %v", err)
	}
	defer controller.Close()
	defer tty.Close()
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "1")
	suppressed := newTerminal(tty).coloured
	if err := os.Unsetenv("NO_COLOR"); err != nil {
		t.Fatal(err)
	}
	if onTerminal, onPipe := newTerminal(tty).coloured, newTerminal(io.Discard).coloured; suppressed || !onTerminal || onPipe {
		t.Errorf("colour with NO_COLOR: %t, on a terminal: %t, on a pipe: %t", suppressed, onTerminal, onPipe)
	}
}

func TestColoursDoNotShiftColumns(t *testing.T) {
	var written strings.Builder
	(&terminal{writer: &written, coloured: true}).table("", [][]styled{{red("é"), plain("x")}, {plain("abc"), green("y")}})
	if want := "\x1b[31mé\x1b[0m     x\nabc   \x1b[32my\x1b[0m\n"; written.String() != want {
		t.Errorf("got %q, want %q", &written, want)
	}
}
