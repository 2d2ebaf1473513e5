package snapshot

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

func FuzzAFileIsRefusedByNameOrRoundTrips(f *testing.F) {
	f.Add(must(os.ReadFile(golden)))
	f.Add([]byte("\xff\xfe{\x00"))
	f.Add([]byte(`{"namespaces": [{"name": "a", "uid": "u", "subnamespace": null}], "objects": [null]}`))
	f.Add([]byte(`{"namespaces": [{"name": "a", "uid": "u"}], "objects": [{"manifest": {"apiVersion": "extensions.gardener.cloud/v1", "kind": "Worker",
		"metadata": {"namespace": "a", "name": "w"}, "status": {"state": [1.0, 1e30], "resources": [7, {"resourceRef": {"kind": 7}}]}}}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		files := [][]byte{text}
		// No mutation would get past the digest, so the text is also tried as the content.
		if digest, err := digestOf(text); err == nil {
			files = append(files, []byte(`{"format": "copse-snapshot", "version": 1, "digest": "`+digest+`", "content": `+string(text)+`}`))
		}
		for _, file := range files {
			saved, err := Decode("a.json", bytes.NewReader(file))
			if err != nil {
				if !strings.HasPrefix(err.Error(), "a.json ") {
					t.Errorf("the error does not name the file: %v", err)
				}
				continue
			}
			written := must(saved.Encode())
			again := must(Decode("again.json", bytes.NewReader(written)))
			if rewritten := must(must(Merge(saved, again)).Encode()); !bytes.Equal(written, rewritten) {
				t.Errorf("it was written as\n%s\nand, merged with itself, as\n%s", written, rewritten)
			}
		}
	})
}
