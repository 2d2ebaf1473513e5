package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A record of version 1 holds its quota's spec. From version 2 the spec has a key of its own, so that
// a commit rewrites only the accounts. Version 3 adds guarantees. A record keeps its version until With or Migrated is called.
const (
	versionWithSpec = 1
	// formatVersion rises when an older Copse could no longer rewrite a record without loss.
	formatVersion = 3
)

// storedAccounts is a record from version 2.
type storedAccounts struct {
	Version int `json:"version"`
	// Generation is that of the spec which the record goes with.
	Generation int64               `json:"generation"`
	Accounts   map[string]*Account `json:"accounts"`
	SetAside   *SetAside           `json:"setAside,omitempty"`
}

// storedSpec is the value of a spec's key.
type storedSpec struct {
	Version int   `json:"version"`
	Quota   Quota `json:"quota"`
}

// errSpecUnknown says that a record goes with a generation of the spec that has not been read.
var errSpecUnknown = errors.New("the record is damaged: the key with its spec is missing")

// Migrated returns the record in the present format, or r itself if it is in that already.
func (r *Record) Migrated() *Record {
	if r.Version == formatVersion {
		return r
	}
	next := r.clone()
	next.Version = formatVersion
	return next
}

// Size is about how many bytes the record takes in etcd.
func (r *Record) Size() int {
	const perAccount, perAttempt, perPledge, perAmount = 200, 200, 400, 40
	size := 0
	if r.SetAside != nil {
		size = perAccount + perAmount*len(r.SetAside.Unused) + (perPledge+perAmount*len(r.SetAside.Unused))*len(r.SetAside.Pledges)
	}
	for _, account := range r.Accounts {
		size += perAccount + perAmount*len(account.Used) + (perAttempt+perAmount*len(account.Used))*len(account.Reservations)
	}
	return size
}

func (r *Record) encode() ([]byte, error) {
	if r.Version == versionWithSpec {
		return json.Marshal(r)
	}
	return json.Marshal(storedAccounts{r.Version, r.Quota.Generation, r.Accounts, r.SetAside})
}

func encodeSpec(quota Quota) ([]byte, error) { return json.Marshal(storedSpec{formatVersion, quota}) }

// Decode reads a stored record. spec is the latest that was read from the quota's other key, if any.
func Decode(data []byte, spec Quota) (*Record, error) {
	var stored struct {
		storedAccounts
		Quota Quota `json:"quota"`
	}
	err := json.Unmarshal(data, &stored)
	if err == nil && slices.Contains(slices.Collect(maps.Values(stored.Accounts)), nil) {
		err = errors.New("an account is null")
	}
	if err == nil && stored.SetAside != nil && slices.ContainsFunc(stored.SetAside.Pledges, func(p Pledge) bool { return (p.Guarantor == nil) == (p.Move == nil) }) {
		err = errors.New("each entry of setAside.pledges must have either a guarantor or a move")
	}
	if err := checkDecoded(stored.Version, err); err != nil {
		return nil, err
	}
	if stored.Version == versionWithSpec {
		spec = stored.Quota
	} else if spec.UID == "" || spec.Generation != stored.Generation {
		return nil, errSpecUnknown
	}
	return &Record{Version: stored.Version, Quota: spec, Accounts: stored.Accounts, SetAside: stored.SetAside}, nil
}

// DecodeSpec reads the value of a spec's key.
func DecodeSpec(data []byte) (Quota, error) {
	var stored storedSpec
	err := json.Unmarshal(data, &stored)
	return stored.Quota, checkDecoded(stored.Version, err)
}

func checkDecoded(version int, err error) error {
	if version > formatVersion {
		return fmt.Errorf("the record has format version %d and this Copse knows %d; run the release that wrote it, or a later one", version, formatVersion)
	}
	if err != nil {
		return fmt.Errorf("the record is damaged: %w", err)
	}
	return nil
}
