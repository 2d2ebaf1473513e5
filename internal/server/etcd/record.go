package etcd

import (
	"encoding/json"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

const (
	// RecordName is the ConfigMap, in Copse's namespace, that says which store is the cluster's.
	RecordName = "copse-store"
	// AcceptAnnotation, set on that ConfigMap to the token that the loss's message gives, makes Copse go on with the store as it is.
	AcceptAnnotation = "copse.dev/accept-store"

	formatVersion = 1
	// noStore is the ID in the ConfigMap while one store makes way for another.
	noStore = "none"
)

// stamp is a store's identity, kept in both etcd and the ConfigMap. The mark is a counter that rises in etcd first
// and in the ConfigMap after, so a store whose mark is below the ConfigMap's has been set back.
type stamp struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Mark    uint64 `json:"mark"`
	// Accepted is the token with which an admin gave the store this ID.
	Accepted string `json:"accepted,omitempty"`
}

func newerFormat(what string, version any) error {
	return fmt.Errorf("%s has format version %v and this Copse knows %d; run the release that wrote it, or a later one", what, version, formatVersion)
}

func decodeStamp(data []byte) (s stamp, err error) {
	if err := json.Unmarshal(data, &s); err != nil {
		return s, fmt.Errorf("the identity of Copse's etcd is damaged: %w", err)
	}
	if s.Version > formatVersion {
		return s, newerFormat("the identity of Copse's etcd", s.Version)
	}
	return s, nil
}

// stampIn reads the ConfigMap's stamp. A damaged stamp matches no store.
func stampIn(record *corev1.ConfigMap) (stamp, error) {
	if version, _ := strconv.Atoi(record.Data["version"]); version > formatVersion {
		return stamp{}, newerFormat("ConfigMap "+RecordName, version)
	}
	mark, err := strconv.ParseUint(record.Data["mark"], 10, 64)
	if err != nil {
		return stamp{ID: noStore}, nil //nolint:nilerr // accepting the store repairs it
	}
	return stamp{ID: record.Data["id"], Mark: mark}, nil
}

func (s stamp) data() map[string]string {
	return map[string]string{"version": strconv.Itoa(formatVersion), "id": s.ID, "mark": strconv.FormatUint(s.Mark, 10)}
}

// token returns the value of AcceptAnnotation that accepts this store and no other. It works once, since accepting changes the ID.
func (s stamp) token() string { return fmt.Sprintf("%.8s", s.ID) }

// lossOf says why etcd's stamp does not match the recorded one, or returns "" if it does.
func lossOf(found, recorded stamp) string {
	switch {
	case found.ID != recorded.ID:
		return "it is new, or is not the one that this cluster was using"
	case found.Mark < recorded.Mark:
		return "it has been set back to an earlier state"
	}
	return ""
}
