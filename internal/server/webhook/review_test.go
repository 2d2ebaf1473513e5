package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"copse.dev/copse/internal/engine/quota"
)

const (
	onPods    = `"resource": {"version": "v1", "resource": "pods"}, `
	podCreate = onPods + `"operation": "CREATE", "object": {"metadata": {"name": "web"}}`
)

var kubeAPIServer = &user.DefaultInfo{Name: user.APIServerUser}

type fakeQuota struct {
	verdict  error
	writes   []quota.Write
	deadline time.Time
}

func (q *fakeQuota) Admit(ctx context.Context, write quota.Write) error {
	q.writes = append(q.writes, write)
	q.deadline, _ = ctx.Deadline()
	return q.verdict
}

func (q *fakeQuota) MayAdmit(context.Context) error { return nil }

func reviewOf(fields string) string {
	return `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "review-1", ` + fields + `}}`
}

func (q *fakeQuota) serve(ctx context.Context, caller user.Info, method, body string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	Handler{Quota: q, Store: q, OwnUser: "copse"}.ServeHTTP(recorder, httptest.NewRequestWithContext(request.WithUser(ctx, caller), method, Path, strings.NewReader(body)))
	return recorder
}

func TestRefusedRequestsNeverReachTheQuota(t *testing.T) {
	for name, c := range map[string]struct {
		caller       user.Info
		method, body string
		want         int
	}{
		"no caller":       {nil, http.MethodPost, reviewOf(podCreate), http.StatusForbidden},
		"a cluster admin": {&user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup}}, http.MethodPost, reviewOf(podCreate), http.StatusForbidden},
		"a get":           {kubeAPIServer, http.MethodGet, reviewOf(podCreate), http.StatusMethodNotAllowed},
		"not JSON":        {kubeAPIServer, http.MethodPost, "pods", http.StatusBadRequest},
		"no request":      {kubeAPIServer, http.MethodPost, "{}", http.StatusBadRequest},
		"too large":       {kubeAPIServer, http.MethodPost, strings.Repeat(" ", maxReviewBytes) + reviewOf(podCreate), http.StatusBadRequest},
	} {
		var q fakeQuota
		if got := q.serve(t.Context(), c.caller, c.method, c.body); got.Code != c.want || len(q.writes) > 0 {
			t.Errorf("%s: got %d and %d writes, want %d and none", name, got.Code, len(q.writes), c.want)
		}
	}
}

func TestAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		fields  string
		verdict error
		code    int32 // zero if allowed
		message string
	}{
		"fits":       {podCreate, nil, 0, ""},
		"undecided":  {podCreate, apierrors.NewTooManyRequests("later", 1), http.StatusTooManyRequests, "later"},
		"a bad pod":  {onPods + `"operation": "CREATE", "object": 3`, nil, http.StatusBadRequest, "reading the object"},
		"no old pod": {onPods + `"operation": "UPDATE", "object": {}`, nil, http.StatusBadRequest, "reading the object"},
		"the probe":  {`"resource": {"group": "coordination.k8s.io", "version": "v1", "resource": "leases"}`, nil, http.StatusBadRequest, probeAnswer},
	} {
		t.Run(name, func(t *testing.T) {
			reply := (&fakeQuota{verdict: c.verdict}).serve(t.Context(), kubeAPIServer, http.MethodPost, reviewOf(c.fields))
			var review admissionv1.AdmissionReview
			if err := json.Unmarshal(reply.Body.Bytes(), &review); err != nil || reply.Code != http.StatusOK || review.Kind != "AdmissionReview" {
				t.Fatalf("got %d %s", reply.Code, reply.Body)
			}
			got := review.Response
			if got.UID != "review-1" || got.Allowed != (c.code == 0) || !got.Allowed && (got.Result.Code != c.code || !strings.Contains(got.Result.Message, c.message)) {
				t.Errorf("got %s, want code %d and %q", reply.Body, c.code, c.message)
			}
		})
	}
}

func TestQuotaGetsTheWriteAndAnEarlierDeadline(t *testing.T) {
	deadline := time.Now().Add(time.Hour)
	ctx, cancel := context.WithDeadline(t.Context(), deadline)
	defer cancel()
	var q fakeQuota
	q.serve(ctx, kubeAPIServer, http.MethodPost, reviewOf(onPods+
		`"operation": "UPDATE", "dryRun": true, "object": {"metadata": {"name": "new"}}, "oldObject": {"metadata": {"name": "old"}}`))

	if len(q.writes) != 1 {
		t.Fatalf("got %d writes", len(q.writes))
	}
	if got := q.writes[0]; got.ID != "review-1" || !got.DryRun || got.Object.GetName() != "new" || got.Old.GetName() != "old" {
		t.Errorf("got %+v", got)
	}
	if got := deadline.Sub(q.deadline); got != answerMargin {
		t.Errorf("the margin is %v, want %v", got, answerMargin)
	}
}

func TestOnlyCopseWritesCopies(t *testing.T) {
	const labelled = `{"copse.dev/inherited-from": "acme"}`
	for _, c := range []struct{ author, labels, want string }{{"copse", labelled, "acme"}, {"copse", "{}", ""}, {"admin", labelled, ""}} {
		var q fakeQuota
		q.serve(t.Context(), kubeAPIServer, http.MethodPost, reviewOf(onPods+
			`"operation": "CREATE", "userInfo": {"username": "`+c.author+`"}, "object": {"metadata": {"labels": `+c.labels+`}}`))
		if len(q.writes) != 1 || q.writes[0].Source != c.want {
			t.Errorf("%+v: got %+v", c, q.writes)
		}
	}
}

// stuckQuota does not watch the time.
type stuckQuota struct{ released chan struct{} }

func (q stuckQuota) Admit(context.Context, quota.Write) error {
	<-q.released
	return nil
}

func TestDecisionThatIsStuckIsAnsweredWith429(t *testing.T) {
	ctx, cancel := context.WithTimeout(request.WithUser(t.Context(), kubeAPIServer), lenientAnswerMargin/2)
	defer cancel()
	stuck, reply := stuckQuota{make(chan struct{})}, httptest.NewRecorder()
	defer close(stuck.released)
	Handler{Quota: stuck, Store: &fakeQuota{}}.ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodPost, LenientPath, strings.NewReader(reviewOf(podCreate))))

	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(reply.Body.Bytes(), &review); err != nil {
		t.Fatal(err)
	}
	if got := review.Response; review.Kind != "AdmissionReview" || got.UID != "review-1" || got.Allowed || got.Result.Code != http.StatusTooManyRequests {
		t.Errorf("got %s", reply.Body)
	}
}
