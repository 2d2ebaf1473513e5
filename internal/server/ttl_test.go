package server

import (
	"strings"
	"testing"
)

func TestATTLThatIsNoDurationNamesTheFieldAndTheCure(t *testing.T) {
	for ttl, isRefused := range map[string]bool{
		`"72h"`: false, `null`: false, `"-1h"`: false, // validation judges the value
		`"3d"`: true, `"72"`: true, `3600`: true, `""`: true, `{}`: true, `"9999999999h"`: true, `"` + strings.Repeat("x", 1e6) + `"`: true,
	} {
		err := checkTTL("", []byte(`{"metadata":{"name":"shop"},"spec":{"labels":7,"ttl":`+ttl+`}}`))
		if (err != nil) != isRefused {
			t.Errorf("%.20s: got %v", ttl, err)
		}
		if err != nil && (!strings.Contains(err.Error(), `"shop" is invalid: spec.ttl`) || !strings.Contains(err.Error(), "72h") || len(err.Error()) > 400) {
			t.Errorf("%.20s: got %.500v", ttl, err)
		}
	}
}
