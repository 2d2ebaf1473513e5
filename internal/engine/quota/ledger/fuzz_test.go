package ledger_test

import (
	"os"
	"testing"

	"copse.dev/copse/internal/engine/quota/ledger"
)

func FuzzARecordThatDecodesCanBeSettled(f *testing.F) {
	golden, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Add([]byte(`{"version":1,"accounts":{"pods":null}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := ledger.Decode(data)
		if err != nil {
			return
		}
		before := record.Reserved()
		if draft, err := ledger.Settle(record, "never named", ledger.Count{}); err == nil && len(draft.Record.Reserved()) != len(before) {
			t.Errorf("settling another type changed the reservations from %v to %v", before, draft.Record.Reserved())
		}
	})
}
