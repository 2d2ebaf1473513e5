package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/core/conditions"
	rules "copse.dev/copse/internal/core/teardown"
)

const (
	// roundPause is the time between two rounds, and the least between two steps of one task.
	roundPause = 250 * time.Millisecond
	// A pass lists every type, so one that finds no progress is repeated ever more slowly, up to slowestPass.
	slowestPass = 3 * time.Second
	// typesMaxAge is how long a reading of the cluster's types is used.
	typesMaxAge = 10 * time.Second
	// shownHangs is how many namespaces an error names, and how many causes for each.
	shownHangs = 10
)

// task takes one namespace to its end: it is cleared, deleted, and waited for.
type task struct {
	name, parent string
	// member is the namespace while it is being cleared, and nil once its delete has been asked for.
	member *doomed
	// skipsWait ends the task once the delete has been asked for.
	skipsWait bool
	// hidesChildren is set if the namespace may take others with it that the caller could not list.
	hidesChildren bool

	isOver, isGone bool
	// isHung is set if the last step found no progress for the whole timeout.
	isHung bool
	// isSeenTerminating is set once Copse is known to have heard of the delete.
	isSeenTerminating bool
	// deletedAt is when the namespace was deleted, by the cluster's clock, once its parent has reported that.
	deletedAt time.Time
	// reasons say what the last step found in the way.
	reasons []string
	// fewestHolders and progressAt are the best that the task has got to, and when.
	fewestHolders int
	progressAt    time.Time
	nextStepAt    time.Time
	// shown is the last line of progress.
	shown string
}

// tearDown deletes a surveyed subtree, and reports whether all of it was seen to go.
func (d *offboarding) tearDown(ctx context.Context, found doomedTree) (isGone bool, err error) {
	var tasks, withTop []*task
	for _, m := range found.members {
		tasks = append(tasks, &task{name: m.sub.Name, parent: m.sub.Namespace, member: m, hidesChildren: m.hidesChildren()})
		if m.goesWithTop() {
			tasks[0].hidesChildren = tasks[0].hidesChildren || m.hidesChildren()
			withTop = append(withTop, &task{name: m.sub.Name, parent: d.top.Namespace})
		}
	}
	top := tasks[0]
	top.skipsWait = !d.waits
	err = d.work(ctx, tasks)
	if err == nil && d.waits {
		err = d.work(ctx, withTop)
	}
	return top.isGone, err
}

// awaitIfAsked waits for a namespace that is terminating already, unless the flags say not to.
func (d *offboarding) awaitIfAsked(ctx context.Context, name, parent string) (isGone bool, err error) {
	if !d.waits || bool(d.dry) {
		return false, nil
	}
	only := &task{name: name, parent: parent, isSeenTerminating: true}
	err = d.work(ctx, []*task{only})
	return only.isGone, err
}

// work runs tasks from the leaves up, in rounds. One that hangs holds up its ancestors, and no other.
// It gives up only once none is getting anywhere, since Kubernetes empties only a few namespaces at a time.
func (d *offboarding) work(ctx context.Context, tasks []*task) error {
	defer d.session.errOut.clearStatus()
	byName, parents := map[string]*task{}, map[string]string{}
	add := func(tasks []*task) {
		for _, t := range tasks {
			if byName[t.name] == nil {
				byName[t.name], parents[t.name] = t, t.parent
			}
		}
	}
	add(tasks)
	lastEndAt := time.Now()
	for len(parents) > 0 {
		var due, hung []*task
		leaves := rules.Leaves(parents)
		for _, name := range leaves {
			t := byName[name]
			if t.isHung {
				hung = append(hung, t)
			}
			if !time.Now().Before(t.nextStepAt) {
				due = append(due, t)
			}
		}
		if len(leaves) == 0 {
			return withCure(errors.New("the parents of these namespaces form a cycle, so none can be deleted first"), "kubectl copse tree shows the cycle. Give one of its namespaces another parent.")
		}
		if len(hung) == len(leaves) && time.Since(lastEndAt) >= d.timeout {
			return d.hangError(ctx, hung)
		}
		err := d.round(ctx, due, fmt.Sprintf("%d/%d namespaces done", len(byName)-len(parents), len(byName)))
		if err != nil {
			return err
		}
		left, err := d.leftBehind(ctx, due)
		if err != nil {
			return err
		}
		add(left)
		before := len(parents)
		for _, t := range due {
			if t.isOver {
				delete(parents, t.name)
				lastEndAt = time.Now()
			}
		}
		if len(parents) == before {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(roundPause):
			}
		}
	}
	return nil
}

// round takes one step of each task, side by side.
func (d *offboarding) round(ctx context.Context, due []*task, tally string) error {
	isClearing := slices.ContainsFunc(due, func(t *task) bool { return t.member != nil })
	if isClearing && (len(d.types.Failed) > 0 || time.Since(d.typesReadAt) > typesMaxAge) {
		_ = d.readTypes(ctx) // the last reading serves meanwhile, and an outage shows in the passes
	}
	views := &parentViews{cluster: d.cluster}
	return forEach(ctx, due, func(ctx context.Context, i int) error {
		t := due[i]
		if t.progressAt.IsZero() {
			t.progressAt = time.Now()
		}
		var err error
		if t.member != nil {
			err = d.clear(ctx, t)
		} else {
			err = d.lookIfGone(ctx, t, views)
		}
		if err != nil && (ctx.Err() != nil || !mayPass(err)) {
			return err
		}
		if err != nil {
			t.reasons = []string{err.Error()}
		}
		idle := time.Since(t.progressAt)
		t.isHung = !t.isOver && d.timeout > 0 && idle >= d.timeout
		pause := roundPause
		if t.member != nil {
			pause = min(idle/2, slowestPass)
		}
		t.nextStepAt = time.Now().Add(pause)
		d.showProgress(t, tally)
		return nil
	})
}

// mayPass reports whether an error may pass by itself, as when Copse restarts or the connection drops.
func mayPass(err error) bool {
	if _, isFinal := errors.AsType[curable](err); isFinal {
		return false
	}
	status, isAnswer := errors.AsType[*apierrors.StatusError](err)
	return !isAnswer || status.ErrStatus.Code >= 500 || apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err)
}

// showProgress writes to standard error. On a terminal it keeps one line up to date, and elsewhere it prints a line for each change.
func (d *offboarding) showProgress(t *task, tally string) {
	var text string
	switch {
	case t.isGone:
		text = "gone"
	case t.member == nil:
		text = "terminating"
	case t.isOver:
		text = "no finalizers left; it will be deleted with " + d.top.Name
	case len(t.reasons) > 0:
		text = "waiting: " + conditions.FirstOf(t.reasons[0], len(t.reasons))
	default:
		return
	}
	errOut := d.session.errOut
	if errOut.redraws && !t.isOver {
		errOut.showStatus("%s; %s: %s", tally, t.name, text)
	} else if text != t.shown {
		errOut.line("%s: %s", t.name, text)
	}
	t.shown = text
}

// hangError names what holds each namespace that has made no progress.
func (d *offboarding) hangError(ctx context.Context, hung []*task) error {
	shown := hung[:min(len(hung), shownHangs)]
	lines := []string{"stopped, because nothing has changed for " + d.timeout.String()}
	for _, t := range shown {
		place, reasons := "in namespace "+t.name, t.reasons
		if t.member == nil {
			place = "namespace " + t.name + " is terminating"
			reasons = slices.Concat(objectsLeftIn(ctx, d.teardown, t.name), reasons)
		}
		if len(reasons) == 0 {
			reasons = []string{"the cause is not known yet; kubectl copse tree will show it if the namespace stays stuck"}
		}
		for _, reason := range reasons[:min(len(reasons), shownHangs)] {
			lines = append(lines, place+": "+printable(reason))
		}
		if more := len(reasons) - shownHangs; more > 0 {
			lines = append(lines, fmt.Sprintf("%s: and %d more", place, more))
		}
	}
	if more := len(hung) - len(shown); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more namespaces", more))
	}
	return withCure(errors.New(strings.Join(lines, "\n")),
		"The namespaces above are intact. Fix the cause, such as the controller that should remove the finalizer, and run the command again. If the deletion is only slow, raise --timeout.")
}
