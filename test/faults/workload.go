package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// requestTimeout outlasts a webhook's, and the time for which a write waits to be in force.
const requestTimeout = 15 * time.Second

// verdicts are the words of the refusals that the workload earns. Any other error is a failure.
var verdicts = []string{"exceeded quota", "would be its own ancestor", "it has the child", "belongs to no Subnamespace"}

// keptOutByReservations is in the 429 for a write that would fit if the writes in flight did not land. That is a verdict too.
const keptOutByReservations = "reserved for writes in flight"

// workload is the clients of one round. Each has a seeded source of its own, and objects of its own.
type workload struct {
	users
	ctx    context.Context
	seed   uint64
	round  int
	before state
	// storing is held for reading around each write of a stored kind.
	storing sync.RWMutex
	clients sync.WaitGroup
	count   int
	stopped chan struct{}
	// inShare are the pods in the guaranteed share. Only its client uses the list, until that has stopped.
	inShare []key

	mu       sync.Mutex // guards requests
	requests []request
}

func startWorkload(ctx context.Context, u users, seed uint64, round int, before state) *workload {
	w := &workload{users: u, ctx: ctx, seed: seed, round: round, before: before, stopped: make(chan struct{})}
	for range 2 {
		w.churn(u.red, pods, 150*time.Millisecond, 0, red, redApp)
		w.churn(u.blue, pods, 150*time.Millisecond, 0, blue, blueApp)
	}
	w.churn(u.owner, pods, 300*time.Millisecond, 0, root, van)
	w.fillShare(prod, 1500*time.Millisecond)
	w.churn(u.red, subnamespaces, time.Second, 0, red, redApp)
	w.churn(u.owner, subnamespaces, time.Second, 0, blue, left)
	w.churn(u.owner, configMaps, time.Second, 3, root, red, blue)
	w.churn(u.owner, roles, time.Second, 3, red, blue)
	w.churn(u.owner, treeQuotas, 700*time.Millisecond, 2, red, blueApp)
	w.churn(u.blue, roles, 400*time.Millisecond, 0, blueApp)
	w.churn(u.red, checks, 1500*time.Millisecond, 1, red, redApp)
	w.churn(u.blue, policies, 1500*time.Millisecond, 1, blue, blueApp)
	w.runGates(500 * time.Millisecond)
	w.runPreviews(300 * time.Millisecond)
	w.move(van, 3*time.Second, red, blue)
	w.move(left, time.Second, red, blue, right)
	w.move(right, time.Second, red, blue, left, trailer)
	w.every(400*time.Millisecond, w.read)
	w.every(2*time.Second, func(random *rand.Rand) {
		// A team has children, so this must never write anything.
		team := key{subnamespaces, root, pick(random, red, blue)}
		w.send("delete a parent", team, nil, func(ctx context.Context) error { return u.owner.delete(ctx, team) })
	})
	return w
}

// stop lets the requests in flight end, and returns them all.
func (w *workload) stop() []request {
	close(w.stopped)
	w.clients.Wait()
	w.emptyShare()
	return w.requests
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// every starts a client, which pauses for about pace before each step.
func (w *workload) every(pace time.Duration, step func(*rand.Rand)) {
	w.count++
	random := rand.New(rand.NewPCG(w.seed, uint64(w.round)<<16|uint64(w.count)))
	w.clients.Go(func() {
		for {
			select {
			case <-time.After(time.Duration(random.Int64N(2 * int64(pace)))):
				step(random)
			case <-w.stopped:
				return
			}
		}
	})
}

// send makes one request, and records it.
func (w *workload) send(action string, about key, writes map[key]value, call func(context.Context) error) outcome {
	if slices.Contains(storedKinds, about.resource) {
		w.storing.RLock()
		defer w.storing.RUnlock()
	}
	ctx, cancel := context.WithTimeout(w.ctx, requestTimeout)
	defer cancel()
	sent := request{action: action, about: about, writes: writes, start: time.Now()}
	err := call(ctx)
	sent.outcome = outcomeOf(err)
	if err != nil {
		sent.message = err.Error()
	}
	w.record(sent)
	return sent.outcome
}

func (w *workload) record(sent request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	sent.end = time.Now()
	w.requests = append(w.requests, sent)
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return done
	case errors.Is(err, context.DeadlineExceeded), apierrors.IsTimeout(err):
		return unanswered
	case apierrors.IsForbidden(err) && slices.ContainsFunc(verdicts, func(words string) bool { return strings.Contains(err.Error(), words) }):
		return refused
	case errors.Is(err, errTooLate), apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), keptOutByReservations):
		return refused
	}
	return failed
}

// churn creates objects. It deletes one when it has its most or, with no most, now and
// then after a refusal. So the quotas stay full, and clients race for each place that is freed.
func (w *workload) churn(who user, resource string, pace time.Duration, most int, places ...string) {
	prefix, made, last := fmt.Sprintf("%s-%d-", root, w.count), 0, done
	mine := slices.DeleteFunc(w.before.keysOf(resource), func(k key) bool { return !strings.HasPrefix(k.name, prefix) || w.before[k].from != "" })
	slices.SortFunc(mine, func(a, b key) int { return strings.Compare(a.name, b.name) })
	w.every(pace, func(random *rand.Rand) {
		// A few deletes go on while creates fail, for Copse to catch up with.
		chance := map[outcome]float64{refused: 0.5, failed: 0.1}[last]
		if len(mine) > 0 && (random.Float64() < chance || most > 0 && len(mine) >= most) {
			i := random.IntN(len(mine))
			doomed := mine[i]
			// After a failure it may be gone or not. The next round finds out.
			mine, last = slices.Delete(mine, i, i+1), done
			w.send("delete "+resource, doomed, writesOf(doomed, absent), func(ctx context.Context) error { return who.delete(ctx, doomed) })
			return
		}
		made++
		fresh := key{resource, pick(random, places...), fmt.Sprintf("%s%d-%d", prefix, w.round, made)}
		last = w.send("create "+resource, fresh, writesOf(fresh, present), func(ctx context.Context) error { return who.create(ctx, fresh) })
		if last == done {
			mine = append(mine, fresh)
		}
	})
}

func writesOf(k key, next value) map[key]value {
	writes := map[key]value{k: next}
	switch k.resource {
	case roles:
		writes[key{roleBindings, k.namespace, k.name}] = next
	case subnamespaces:
		writes[namespaceKey(k.name)] = next
		if next == present {
			writes[namespaceKey(k.name)] = under(k.namespace)
		}
	}
	return writes
}

// move has the root's admin move a namespace, and now and then the cluster admin, who edits the label.
func (w *workload) move(name string, pace time.Duration, parents ...string) {
	moved := namespaceKey(name)
	current := w.before[moved].parent
	w.every(pace, func(random *rand.Rand) {
		parent, byLabel := pick(random, slices.DeleteFunc(slices.Clone(parents), func(p string) bool { return p == current })...), random.IntN(3) == 0
		if w.send("move", moved, map[key]value{moved: under(parent)}, func(ctx context.Context) error {
			if byLabel {
				patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, v1alpha1.ParentLabel, parent)
				return errorOf(w.admin.kube.CoreV1().Namespaces().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))
			}
			return errorOf(w.owner.copse.NamespaceMoves(name).Create(ctx, &v1alpha1.NamespaceMove{Spec: v1alpha1.NamespaceMoveSpec{Parent: &parent}}, create))
		}) == done {
			current = parent
		}
	})
}

func (w *workload) read(random *rand.Rand) {
	about := key{pick(random, quotaUsages, hierarchies, "appliedquotas"), redApp, ""}
	if random.IntN(2) == 0 {
		about.name = map[string]string{quotaUsages: budget, hierarchies: redApp, "appliedquotas": root + "." + budget}[about.resource]
	}
	w.send("read", about, nil, func(ctx context.Context) error {
		return w.red.copse.RESTClient().Get().Namespace(about.namespace).Resource(about.resource).Suffix(about.name).Do(ctx).Error()
	})
}

// awaitStart returns once the workload is under way.
func (w *workload) awaitStart() error { return w.awaitRequests(tally{{"create " + pods, done}: 1}) }

// awaitProgress returns once requests sent from now on have got through, and have met a limit.
func (w *workload) awaitProgress() error {
	return w.awaitRequests(tally{{"create " + pods, done}: 3, {"create " + pods, refused}: 1, {"read", done}: 1})
}

func (w *workload) awaitRequests(least tally) error {
	since := time.Now()
	return awaitEvery(w.ctx, 20*time.Millisecond, "the workload's requests", func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		return tallyOf(slices.DeleteFunc(slices.Clone(w.requests), func(r request) bool { return r.start.Before(since) })).covers(least)
	})
}
