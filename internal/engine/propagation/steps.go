package propagation

import (
	"context"
	"slices"
	"sync"

	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/tree"
)

// whyRemovedWhole is the reason for removing a Role or a RoleBinding that should only have been narrowed.
const whyRemovedWhole = "its source grants less than before, and the allowance of bytes for copies is used up; Copse creates the copy again when the allowance refills"

// attempt is a step that has been paid for.
type attempt struct {
	step copies.Step
	// planned is the step as the plan has it.
	planned copies.Step
	charge  copies.Charge
	size    int64
	refund  func()
	err     error
}

// applySteps carries out the steps that are due, until the turn is over. confirm may hold up a step with an error.
func (e *Engine) applySteps(ctx context.Context, t *turn, position tree.Position, sequence *copies.Sequence, confirm func(copies.Step) error) {
	done := 0
	for group := range sequence.Groups {
		done += e.applyGroup(ctx, t, position, sequence, group, confirm)
		if !t.isCutShort {
			continue
		}
		rest := sequence.Steps[done:]
		if t.lane == everything && slices.ContainsFunc(rest, copies.Step.WithdrawsAccess) {
			e.scheduler.add(onlyWithdrawals, watchDelay, t.namespace)
		}
		t.leave(rest)
		return
	}
}

// applyGroup carries out steps that do not depend on each other, in parallel as far as the tenant has slots. It returns how many it has dealt with.
func (e *Engine) applyGroup(ctx context.Context, t *turn, position tree.Position, sequence *copies.Sequence, group []copies.Step, confirm func(copies.Step) error) (done int) {
	var attempts []*attempt
	var inParallel sync.WaitGroup
	for ; done < len(group); done++ {
		s := group[done]
		if !t.isDue(s) || sequence.MustWait(s) {
			sequence.Miss(s)
			continue
		}
		if t.isOver(s) {
			t.isCutShort = true
			break
		}
		a := e.pay(t, position, s)
		if a == nil {
			sequence.Miss(s)
			continue
		}
		attempts = append(attempts, a)
		t.beginStep(s, a.size)
		a.err = confirm(s)
		if a.err != nil {
			continue
		}
		if done < len(group)-1 {
			if release, isTaken := t.trySlot(); isTaken {
				inParallel.Go(func() {
					defer release()
					a.err = e.applyPaid(ctx, t, position, a)
				})
				continue
			}
		}
		a.err = e.applyPaid(ctx, t, position, a)
	}
	inParallel.Wait()
	for _, a := range attempts {
		t.pass.record(position, a.step, a.err)
		if a.err != nil {
			a.refund()
			sequence.Miss(a.planned)
		}
	}
	return done
}

// pay takes the bytes of a step from its allowance. It returns nil if the step has to wait for them.
func (e *Engine) pay(t *turn, position tree.Position, s copies.Step) *attempt {
	a := &attempt{step: s, planned: s, refund: func() {}}
	if s.Source == nil {
		return a
	}
	charge, size := copies.ChargeOf(position, s), s.Source.Size
	refund, isPaid := e.pacer.take(t.namespace, t.tenant, charge, s)
	switch {
	case isPaid:
		a.charge, a.size, a.refund = charge, size, refund
		return a
	case s.WithdrawsAccess():
		// It must not wait, and it must not be free, or a tenant could fill etcd by narrowing a huge Role one rule at a time.
		a.step.Source, a.step.Why = nil, whyRemovedWhole
		return a
	}
	t.pass.paced[charge] = append(t.pass.paced[charge], pacedCopy{nameOf(s), size})
	return nil
}

// applyPaid carries out one step. Each payer's large copies go one at a time, because each takes several times its size in memory.
func (e *Engine) applyPaid(ctx context.Context, t *turn, position tree.Position, a *attempt) error {
	if a.size > copies.LargeCopy && !a.step.WithdrawsAccess() {
		unlock, err := e.writingLarge.Lock(ctx, a.charge.Payer, position.Path()...)
		if err != nil {
			return err
		}
		defer unlock()
	}
	done, err := t.awaitGap(ctx, position.Path(), a.step)
	if err != nil {
		return err
	}
	defer done()
	return e.apply(ctx, position.Namespace.Name, a.step)
}
