package copies

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"unique"
)

// A substituted copy differs from its source, and Copse keeps only digests of both. So the copy carries a stamp: one digest of
// the source, the variables' values, and the copy itself as kube-apiserver stored it. Any replica can work the stamp out
// again from what it keeps, and it fits only while none of the three has changed. The source's UID goes in too, so that
// whoever sees only the copy's metadata cannot use the stamp to test guesses at a Secret's content.
const (
	// StampAnnotation holds a substituted copy's stamp.
	StampAnnotation = "copse.dev/substituted"
	// stampVersion starts every stamp. A copy with a stamp of another version is written again.
	stampVersion = "1:"
	stampSize    = len(StampAnnotation) + len(stampVersion) + 2*sha256.Size
)

// StampFor returns the stamp that shows a copy to be the outcome of this step.
func (s Step) StampFor(copied *Object) string { return stampOf(s.Source, s.values, s.Strip, copied) }

// Digest stands for what the step writes, less its labels and annotations.
func (s Step) Digest() [sha256.Size]byte { return sha256.Sum256(appendInputs(nil, s.Source, s.values)) }

func appendInputs(data []byte, source *Object, with values) []byte {
	data = append(data, source.Body[:]...)
	for _, value := range with {
		data = appendText(data, value)
	}
	return data
}

// appendText appends a name, and a byte that no name holds.
func appendText(data []byte, text string) []byte { return append(append(data, text...), 0) }

func appendKey(data []byte, k key) []byte {
	return append(appendText(appendText(data, string(k.part)), k.name), k.value[:]...)
}

func stampOf(source *Object, with values, strip Stripping, copied *Object) string {
	data := appendText(make([]byte, 0, 512), string(source.UID))
	data = appendInputs(data, source, with)
	data = append(data, copied.Body[:]...)
	for _, handle := range source.keys {
		if k := handle.Value(); !strip.strips(k.part, k.name) {
			data = appendKey(data, k)
		}
	}
	data = appendText(data, "")
	for _, handle := range copied.keys {
		// What others have added to the copy does not count, unless the source passes on the same key.
		k := handle.Value()
		if !k.isAdded || source.keys.has(k) && !strip.strips(k.part, k.name) {
			data = appendKey(data, k)
		}
	}
	sum := sha256.Sum256(data)
	return stampVersion + hex.EncodeToString(sum[:])
}

// has reports whether there is a key of the same part and name as wanted.
func (k keys) has(wanted key) bool {
	_, found := slices.BinarySearchFunc(k, wanted, func(held unique.Handle[key], wanted key) int { return compareKeys(held.Value(), wanted) })
	return found
}
