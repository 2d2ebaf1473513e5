package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	tenancyclient "copse.dev/copse/pkg/generated/clientset/versioned/typed/tenancy/v1alpha1"
)

const (
	shownBlockers = 10
	retryPause    = time.Second
)

func newWait(s *session) *cobra.Command {
	var (
		output  outputFormat
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:   "wait CHECK -n NAMESPACE",
		Short: "Wait until a ReadinessCheck is Ready",
		Long: `Wait until a ReadinessCheck is Ready, and meanwhile show the ten worst objects that block it.

The exit code is 0 once the check is Ready. It is 1 as soon as the check is Stalled or deleted,
or the timeout passes. The command continues across a restart of Copse. It never ends on a
result from before it started, so you can run it straight after kubectl apply.`,
		Example: `  kubectl copse wait launch -n team-a
  kubectl copse wait launch -n team-a --timeout 10m -o json`,
		Args:              arguments(1, 1),
		ValidArgsFunction: s.completeArguments(namesOf("readinesschecks")),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			if timeout < 0 {
				return withCure(errors.New("--timeout is negative"), "Give a time such as 10m, or 0 for no limit.")
			} else if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			// kubectl's habit is TYPE/NAME.
			name := args[0][strings.LastIndex(args[0], "/")+1:]
			w := waiter{client: c.copse, namespace: c.namespace, name: name, out: s.out, errOut: s.errOut}
			if output != forPeople {
				w.out = s.errOut
			}
			err := w.follow(ctx)
			if output != forPeople && w.last != nil {
				err = errors.Join(err, output.print(s.out, w.last))
			}
			return err
		}),
	}
	command.Flags().DurationVar(&timeout, "timeout", 0, "Give up after this long, such as 10m; 0 means no limit")
	output.addFlag(command)
	return command
}

// waiter follows one ReadinessCheck and prints its reports.
type waiter struct {
	client          tenancyclient.TenancyV1alpha1Interface
	namespace, name string
	out, errOut     *terminal

	last *v1alpha1.ReadinessStatus
	// drawn is how many lines of the terminal the last report took.
	drawn int
}

// follow waits until the check is Ready or Stalled. It retries while Copse's watches are behind and, once it has seen the check, across restarts.
func (w *waiter) follow(ctx context.Context) error {
	for isDown := false; ; {
		err := w.watch(ctx)
		switch verdict := w.verdict(); {
		case verdict.Condition == v1alpha1.ConditionReady:
			return nil
		case verdict.Condition == v1alpha1.ConditionStalled:
			return withCure(fmt.Errorf("%s has stalled: %s: %s", w.name, verdict.Reason, printable(verdict.Message)),
				"Fix the cause, and wait again. If the check has the mode Once, change its spec.revision to restart it.")
		case ctx.Err() != nil && w.last != nil:
			return withCure(fmt.Errorf("timed out, and %s is not ready: %s", w.name, printable(verdict.Message)), "Wait again, or raise --timeout.")
		case ctx.Err() != nil:
			return withCure(fmt.Errorf("timed out before Copse gave a current report on %s: %w", w.name, err), "Wait again, or raise --timeout.")
		case apierrors.IsNotFound(err):
			return withCure(fmt.Errorf("there is no ReadinessCheck %s: %w", w.name, err), "kubectl get readinesschecks lists them; name their namespace with -n.")
		case w.last == nil && !apierrors.IsTimeout(err), apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
			return err
		case err != nil && !isDown:
			w.errOut.line("%s cannot read the check, and will keep trying: %v", yellow("Warning:"), err)
			w.drawn = 0
		}
		isDown = err != nil
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
}

func (w *waiter) verdict() v1alpha1.Verdict {
	if w.last == nil {
		return v1alpha1.Verdict{}
	}
	return stateOf(w.last.Status.Progress)
}

func isOver(report *v1alpha1.ReadinessStatus) bool {
	condition := stateOf(report.Status.Progress).Condition
	return condition == v1alpha1.ConditionReady || condition == v1alpha1.ConditionStalled
}

// read gets and shows a consistent report. Only such a report may end the wait: a watch may
// reach another replica, and show the objects as they were before the wait began.
func (w *waiter) read(ctx context.Context) error {
	current := &v1alpha1.ReadinessStatus{}
	request := w.client.RESTClient().Get().Namespace(w.namespace).Resource("readinessstatuses").Name(w.name).Param("consistent", "true")
	if err := request.Do(ctx).Into(current); err != nil {
		return err
	}
	w.show(current)
	return nil
}

// watch shows the check's reports until the check is Ready or Stalled, or must be read again.
func (w *waiter) watch(ctx context.Context) error {
	if err := w.read(ctx); err != nil {
		return err
	}
	current := w.last
	if isOver(current) {
		return nil
	}
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, w.name)
	changes, err := w.client.ReadinessStatuses(w.namespace).Watch(ctx, metav1.ListOptions{FieldSelector: byName.String()})
	if err != nil {
		return err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		next, isStatus := event.Object.(*v1alpha1.ReadinessStatus)
		switch {
		case !isStatus || event.Type == watch.Deleted || next.UID != current.UID || next.Generation < current.Generation:
			return nil
		case isOver(next):
			return w.read(ctx)
		}
		w.show(next)
	}
	return nil
}

// show prints a report if it differs from the last one. On a terminal it redraws in place.
func (w *waiter) show(next *v1alpha1.ReadinessStatus) {
	previous, status := w.last, next.Status
	w.last = next
	if previous != nil && headline(previous) == headline(next) && equality.Semantic.DeepEqual(previous.Status.Blockers, status.Blockers) {
		return
	}
	if w.out.redraws {
		// Move the cursor back over the last report, and turn wrapping off so that each line takes one row.
		_, _ = fmt.Fprint(w.out, strings.Repeat("\x1b[A", w.drawn), "\r\x1b[J", wrapOff)
		defer func() { _, _ = fmt.Fprint(w.out, wrapOn) }()
	}
	var rows [][]styled
	for _, blocker := range status.Blockers[:min(len(status.Blockers), shownBlockers)] {
		colour := yellow
		if blocker.State == v1alpha1.BlockerFailed {
			colour = red
		}
		rows = append(rows, []styled{
			colour(blocker.State), plain(blocker.Namespace), plain(objectName(blocker.Group, blocker.Resource, blocker.Name)), faint(since(blocker.Since)), plain(blocker.Message),
		})
	}
	w.out.line("%s", byCondition(w.verdict().Condition, headline(next)))
	w.out.table("  ", rows)
	w.drawn = 1 + len(rows)
	if more := int(status.BlockerCount) - len(rows); more > 0 {
		w.out.line("  and %d more", more)
		w.drawn++
	}
}

func headline(check *v1alpha1.ReadinessStatus) string {
	status := check.Status
	return fmt.Sprintf("%s: %s, %s", check.Name, stateOf(status.Progress).Condition, tally(status.Ready, status.Expected, status.Abandoned))
}

func tally(ready, expected, abandoned int32) string {
	if abandoned > 0 {
		return fmt.Sprintf("%d/%d ready, %d abandoned", ready, expected, abandoned)
	}
	return fmt.Sprintf("%d/%d ready", ready, expected)
}

func since(moment metav1.Time) string {
	if moment.IsZero() {
		return ""
	}
	return "for " + duration.HumanDuration(max(time.Since(moment.Time), 0))
}
