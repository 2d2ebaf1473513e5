package cli

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"k8s.io/cli-runtime/pkg/printers"
)

// terminal writes lines for people. It may be a pipe or a file.
type terminal struct {
	// coloured is true on a terminal, unless NO_COLOR is set or TERM is dumb.
	coloured bool
	// redraws is true on a terminal, unless TERM is dumb.
	redraws bool

	mu     sync.Mutex // guards the rest
	writer io.Writer
	// status is the line of progress that is on the screen, or empty.
	status string
}

func newTerminal(writer io.Writer) *terminal {
	redraws := printers.IsTerminal(writer) && os.Getenv("TERM") != "dumb"
	return &terminal{writer: writer, coloured: printers.AllowsColorOutput(writer), redraws: redraws}
}

// Write passes on bytes that are already safe to show.
func (t *terminal) Write(text []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.status != "" {
		_, _ = io.WriteString(t.writer, eraseLine)
		defer func() { _, _ = io.WriteString(t.writer, t.status) }()
	}
	return t.writer.Write(text)
}

// line formats and writes one line. Control characters in the arguments are
// spelled out, so text from users' objects belongs there and never in the format.
func (t *terminal) line(format string, args ...any) {
	shown := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case int: // may be the width of a %*s
			shown[i] = arg
		case styled:
			if !t.coloured {
				arg.code = ""
			}
			shown[i] = arg
		default:
			shown[i] = styled{value: arg}
		}
	}
	_, _ = fmt.Fprintln(t, strings.TrimRight(fmt.Sprintf(format, shown...), " "))
}

// styled is an argument of line with a colour.
type styled struct {
	value any
	code  string
}

func bold(value any) styled   { return styled{value, "1"} }
func faint(value any) styled  { return styled{value, "2"} }
func red(value any) styled    { return styled{value, "31"} }
func green(value any) styled  { return styled{value, "32"} }
func yellow(value any) styled { return styled{value, "33"} }

// Format implements fmt.Formatter. It pads before it colours, so that columns line up.
func (s styled) Format(state fmt.State, verb rune) {
	text := printable(fmt.Sprintf(fmt.FormatString(state, verb), s.value))
	if s.code != "" && text != "" {
		text = "\x1b[" + s.code + "m" + text + "\x1b[0m"
	}
	_, _ = io.WriteString(state, text)
}

// printable escapes control characters and other unprintable runes, which a terminal might obey rather than show.
func printable(text string) string {
	return replaceUnprintable(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

func replaceUnprintable(text string, replacement func(rune) string) string {
	var result strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			result.WriteRune(r)
		} else {
			result.WriteString(replacement(r))
		}
	}
	return result.String()
}
