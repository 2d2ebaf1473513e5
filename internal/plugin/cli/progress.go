package cli

import (
	"fmt"
	"sync"
	"time"
)

const (
	// redrawInterval is the least time between two drawings of a count.
	redrawInterval = 100 * time.Millisecond

	eraseLine = "\r\x1b[K"
	// A status is drawn with wrapping off, so that it takes one row and can be erased.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// showStatus draws a line that the next status replaces. Other lines of this terminal appear above it. On a pipe or a file it does nothing.
// Standard output may be the same screen, so call clearStatus before writing there.
func (t *terminal) showStatus(format string, args ...any) {
	t.setStatus(wrapOff + printable(fmt.Sprintf(format, args...)) + wrapOn)
}

// clearStatus erases the status, if there is one.
func (t *terminal) clearStatus() { t.setStatus("") }

func (t *terminal) setStatus(status string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.redraws || status == t.status {
		return
	}
	t.status = status
	_, _ = fmt.Fprint(t.writer, eraseLine, status)
}

// progressCount is a status that counts finished steps, such as "Listing pods: 12/40 namespaces". Several goroutines may use it.
type progressCount struct {
	terminal       *terminal
	activity, unit string
	total          int

	mu      sync.Mutex // guards the rest
	done    int
	drawnAt time.Time
}

// startCount draws a count at zero. The caller ends it with clearStatus.
func (t *terminal) startCount(activity string, total int, unit string) *progressCount {
	count := &progressCount{terminal: t, activity: activity, unit: unit, total: total}
	count.add(0)
	return count
}

func (p *progressCount) add(steps int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += steps
	if p.done < p.total && time.Since(p.drawnAt) < redrawInterval {
		return
	}
	p.drawnAt = time.Now()
	p.terminal.showStatus("%s: %d/%d %s", p.activity, p.done, p.total, p.unit)
}
