package quota

import (
	"errors"
	"fmt"
	"testing"

	"copse.dev/copse/internal/engine/quota/ledger"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

func TestVerdictByCauseAndEnforcement(t *testing.T) {
	enforcements := [...]v1alpha1.Enforcement{v1alpha1.EnforcementStrict, v1alpha1.EnforcementBestEffort, v1alpha1.EnforcementWarn}
	for name, c := range map[string]struct {
		cause cause
		want  [len(enforcements)]verdict
	}{
		"it fits":                 {causeOf(nil), [...]verdict{admit, admit, admit}},
		"it exceeds a limit":      {causeOf(ledger.ErrExceeded), [...]verdict{refuse, refuse, admitWithWarning}},
		"a measure fails":         {causeOf(errors.New("no such key")), [...]verdict{refuse, refuse, admitWithWarning}},
		"too many writes pending": {causeOf(ledger.ErrBusy), [...]verdict{retry, retry, admit}},
		"there is no count yet":   {causeOf(fmt.Errorf("pods: %w", ledger.ErrUncounted)), [...]verdict{retry, retry, admitWithWarning}},
		"the time is up":          {timedOut, [...]verdict{retry, retry, admitWithWarning}},
		"a part of Copse is down": {outage, [...]verdict{retry, admitWithWarning, admitWithWarning}},
	} {
		for i, enforcement := range enforcements {
			if got := verdictFor(c.cause, enforcement); got != c.want[i] {
				t.Errorf("%s under %s: got the verdict %d, want %d", name, enforcement, got, c.want[i])
			}
		}
	}
}
