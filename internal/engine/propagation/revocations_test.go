package propagation

import (
	"testing"
	"testing/synctest"

	"copse.dev/copse/internal/core/copies"
)

// The tree is a > b > c > d, and a > e. The backlog's turn is in d, which has no withdrawal from above b to make, and has more from b.
func TestABacklogsTurnIsShortWhileAHigherRevocationWaits(t *testing.T) {
	for from, isShort := range map[revoker]bool{{"a", 0}: true, {"b", 1}: false, {"c", 2}: false, {"another-root", 0}: false} {
		synctest.Test(t, func(t *testing.T) {
			s := newWorld().engine.scheduler
			s.revoked = newRevocations()
			backlog := s.tiers[onlyWithdrawals][len(tierLimits)-1]
			fromB := copies.Step{Type: typeOf(copies.RoleBindings), Existing: &copies.Object{}, Rank: 1}
			endsAfterOneStep := func(namespace string) bool {
				own := s.begin(backlog, namespace)
				defer s.end(own, nil)
				own.beginStep(fromB, 0)
				return own.isOver(fromB)
			}
			s.addRevoked(revoker{"c", 2}, []string{"c"})
			s.addRevoked(from, []string{"c", "d"})
			s.addRevoked(revoker{"c", 2}, []string{"c"})
			// The second turn stands for the time when c has lost its place in the line.
			for range 2 {
				if got := endsAfterOneStep("d"); got != isShort {
					t.Errorf("while c waits for %s, the turn is short: %t, want %t", from.name, got, isShort)
				}
			}
			if endsAfterOneStep("c") || endsAfterOneStep("d") || len(s.revoked.highest)+len(s.revoked.waiting) > 0 {
				t.Errorf("once c has had its turn for %s, a turn is still short, or this is left: %v", from.name, s.revoked)
			}
		})
	}
}
