package work

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestUntilMissesNoChangeMadeWhileItLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var signal Signal
		looks := 0
		err := signal.Until(t.Context(), func() bool {
			looks++
			signal.Fire()
			return looks == 3
		})
		if err != nil || looks != 3 {
			t.Errorf("got %v after %d looks", err, looks)
		}
	})
}

func TestUntilEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := new(Signal).Until(ctx, func() bool { return false }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
