package cli

import (
	"context"
	"errors"
	"testing"
)

func TestAnInterruptedDoctorReportsTheErrorAndNoFindings(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cutShort := exam{"API", func(ctx context.Context) (string, error) {
		interrupt()
		return "", ctx.Err()
	}}
	for _, moment := range []string{"during a check", "before the first check"} {
		findings, err := takeAll(ctx, []exam{cutShort}, readTheLog)
		if !errors.Is(err, context.Canceled) || len(findings) > 0 {
			t.Errorf("interrupted %s: got %+v and %v", moment, findings, err)
		}
	}
}
