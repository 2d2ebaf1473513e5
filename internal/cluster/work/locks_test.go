package work

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestALockHoldsUpOnlyItsOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks[string]
		lock := func(key string) (func(), error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return locks.Lock(ctx, key)
		}
		unlockShop, _ := lock("shop")
		unlockBlog, err := lock("blog")
		if err != nil {
			t.Fatalf("another key: %v", err)
		}
		if _, err := lock("shop"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a key that is held: got %v", err)
		}

		time.AfterFunc(time.Second, unlockShop)
		unlockAgain, err := lock("shop")
		if err != nil {
			t.Fatalf("a key that is freed: %v", err)
		}
		unlockAgain()
		unlockBlog()
		if len(locks.locks) != 0 {
			t.Errorf("it keeps %v", locks.locks)
		}
	})
}
