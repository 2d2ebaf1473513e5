package objects

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

const (
	// AddedPullSecretsKey is an annotation on a ServiceAccount that lists the imagePullSecrets which Copse has added, so that it
	// removes only those. It is also a label there, with the value "true", by which Copse finds such accounts after a restart.
	AddedPullSecretsKey = "copse.dev/added-pull-secrets"

	addedPullSecretsVersion = 1
)

// addedPullSecrets is the JSON in the annotation AddedPullSecretsKey.
type addedPullSecrets struct {
	Version int      `json:"version"`
	Names   []string `json:"names"`
}

// EncodeAddedPullSecrets returns the value of the annotation AddedPullSecretsKey.
func EncodeAddedPullSecrets(names []string) string {
	data, err := json.Marshal(addedPullSecrets{addedPullSecretsVersion, names})
	utilruntime.Must(err) // any strings can be encoded
	return string(data)
}

// AddedPullSecrets reads the annotation AddedPullSecretsKey. One that is malformed lists nothing. isNewer says that a later release wrote it.
func AddedPullSecrets(annotations map[string]string) (names []string, isNewer bool) {
	var record addedPullSecrets
	err := json.Unmarshal([]byte(annotations[AddedPullSecretsKey]), &record)
	if err != nil || record.Version != addedPullSecretsVersion {
		return nil, record.Version > addedPullSecretsVersion
	}
	return record.Names, false
}

// dropAddedPullSecrets takes off a ServiceAccount what Copse has added. Where it is restored, Copse adds what is in force there.
func dropAddedPullSecrets(account *unstructured.Unstructured) {
	added, isNewer := AddedPullSecrets(account.GetAnnotations())
	if isNewer {
		return
	}
	dropKeys(account, func(key string) bool { return key == AddedPullSecretsKey })
	var kept []any
	for _, entry := range Entries(account.Object, "imagePullSecrets") {
		if name, _ := entry["name"].(string); !slices.Contains(added, name) {
			kept = append(kept, entry)
		}
	}
	delete(account.Object, "imagePullSecrets")
	if len(kept) > 0 {
		account.Object["imagePullSecrets"] = kept
	}
}
