package health

import (
	"strings"
	"testing"
)

func TestABoundClaimWaitsForARequestedChange(t *testing.T) {
	for _, c := range []struct{ spec, status, want string }{
		{`resources: {requests: {storage: 2Gi}}`, `capacity: {storage: 1Gi}`, "InProgress: it requests 2Gi, and its volume has 1Gi"},
		{`resources: {requests: {storage: 1024Mi}}`, `capacity: {storage: 1Gi}`, "Current"},
		{`resources: {requests: {storage: 500Mi}}`, `capacity: {storage: 1Gi}`, "Current"},
		{``, `modifyVolumeStatus: {status: Pending}`, "InProgress: the change to its volume's attributes is Pending"},
		{`volumeAttributesClassName: fast`, `currentVolumeAttributesClassName: slow`, "InProgress: its volume does not have"},
		{`volumeAttributesClassName: fast`, `currentVolumeAttributesClassName: fast`, "Current"},
	} {
		claim := parseObject(t, `apiVersion: v1, kind: PersistentVolumeClaim, spec: {`+c.spec+`}, status: {phase: Bound, `+c.status+`}`)
		if got := summarize(Of(claim, true)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s with %s: got %q, want %s", c.spec, c.status, got, c.want)
		}
	}
}
