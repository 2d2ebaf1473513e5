package quota

import (
	"testing"
	"time"
)

func TestSlowCommitsDoNotMultiplyThePause(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		decided    int
		took, want time.Duration
	}{
		"a lone client":                   {1, 10 * ms, 0},
		"two clients":                     {2, ms, ms},
		"many clients":                    {32, ms, 8 * ms},
		"many clients, busy cores":        {32, 5 * ms, 20 * ms},
		"two clients, a slow disk":        {2, 15 * ms, 15 * ms},
		"nine clients, a slow disk":       {9, 15 * ms, 30 * ms},
		"a commit that waited for others": {9, 3 * time.Second, longestGather},
	} {
		if got := new(batchPacer).after(c.decided, c.took); got != c.want {
			t.Errorf("%s: the pause is %s, want %s", name, got, c.want)
		}
	}
}
