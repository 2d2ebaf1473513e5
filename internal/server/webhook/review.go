// Package webhook connects kube-apiserver's admission to the engines: it
// answers AdmissionReviews, and writes the webhook configuration that sends them.
package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/finisher"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"copse.dev/copse/internal/cluster/metrics"
	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/internal/engine/quota"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// Path lies under Copse's APIService, so a review arrives through the aggregation layer, authenticated.
	Path = "/apis/" + v1alpha1.GroupName + "/v1alpha1/admissionreviews"
	// ScalePath is for the reviews that ask only whether a copy is being scaled.
	ScalePath = Path + "/scale"
	// LenientPath is for the namespaces whose quotas admit while Copse cannot check them.
	LenientPath = Path + "/lenient"

	// answerMargin is how long before the caller's deadline a decision ends, so that the caller gets a 429 and not its own timeout.
	answerMargin = time.Second
	// lenientAnswerMargin is wider, because a caller that fails open takes a late refusal for an admission.
	lenientAnswerMargin = 3 * time.Second
	// maxReviewBytes holds two objects of kube-apiserver's largest size, 3 MiB, even if JSON escapes each byte as six.
	maxReviewBytes = 40 << 20
)

// Quota admits or refuses writes of the types that quotas limit.
type Quota interface {
	Admit(context.Context, quota.Write) error
}

// Membership admits or refuses writes of namespaces, for the user in ctx.
type Membership interface {
	Guard(ctx context.Context, old, next *tree.Namespace, isDryRun bool) error
}

// Objects reads the cluster's objects consistently.
type Objects interface {
	Object(context.Context, schema.GroupVersionResource, objects.Key) (*unstructured.Unstructured, error)
}

// Store returns an error from MayAdmit if Copse's own store cannot be trusted.
type Store interface {
	MayAdmit(context.Context) error
}

// Handler answers AdmissionReviews. It must sit behind authentication.
type Handler struct {
	Quota      Quota
	Membership Membership
	Objects    Objects
	Store      Store
	// OwnUser is the name under which Copse writes copies.
	OwnUser string
}

// ServeHTTP answers before the caller's time is up, even if the work is stuck in something that
// does not watch the time, such as decoding a long object or running a measure.
func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, margin := r.URL.Path, answerMargin
	if path == LenientPath {
		margin = lenientAnswerMargin
	}
	deciding, cancelDeciding := endingEarlier(r.Context(), margin)
	defer cancelDeciding()
	waiting, cancelWaiting := endingEarlier(r.Context(), margin/2)
	defer cancelWaiting()

	var answer runtime.Object
	body, err := readBody(w, r)
	if err == nil {
		answer, err = finisher.FinishRequest(waiting, func() (runtime.Object, error) { return h.answer(deciding, path, body) })
	}
	if apierrors.IsTimeout(err) {
		answer, err = lateAnswer(body), nil
	}
	if err != nil {
		status := responsewriters.ErrorToAPIStatus(err)
		responsewriters.WriteRawJSON(int(status.Code), status, w)
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, answer, w)
}

func (h Handler) answer(ctx context.Context, path string, body []byte) (runtime.Object, error) {
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(body, &review); err != nil {
		return nil, apierrors.NewBadRequest("the body is not an AdmissionReview: " + err.Error())
	}
	if review.Request == nil {
		return nil, apierrors.NewBadRequest("the AdmissionReview has no request")
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	ctx = warning.WithWarningRecorder(request.WithUser(ctx, senderOf(review.Request)), warningsOf{response})
	began := time.Now()
	if err := h.decideAt(ctx, path, review.Request); err != nil {
		response.Allowed, response.Result = false, responsewriters.ErrorToAPIStatus(err)
	}
	observe(path, review.Request, response.Result, time.Since(began))
	return &admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}, nil
}

// requestUID finds the field that kube-apiserver writes first in a request, without decoding the rest.
var requestUID = regexp.MustCompile(`"request":\s*\{\s*"uid":\s*"([^"]*)"`)

func lateAnswer(body []byte) *admissionv1.AdmissionReview {
	late := apierrors.NewTooManyRequests("Copse could not decide in time, try again", 1)
	response := &admissionv1.AdmissionResponse{Result: responsewriters.ErrorToAPIStatus(late)}
	if match := requestUID.FindSubmatch(body); match != nil {
		response.UID = types.UID(match[1])
	}
	return &admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}, Response: response}
}

func endingEarlier(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	deadline, found := ctx.Deadline()
	if !found {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-by))
}

func (h Handler) decideAt(ctx context.Context, path string, review *admissionv1.AdmissionRequest) error {
	if path == ScalePath {
		return h.guardScale(ctx, review)
	}
	// A delete skips the store's check: it is no growth, and the namespace guard refuses a cascade whose Subnamespaces it does not know.
	if review.Operation != admissionv1.Delete {
		if err := h.Store.MayAdmit(ctx); err != nil && path == LenientPath {
			warning.AddWarning(ctx, "", "Copse could not check the quota: "+err.Error())
			return nil
		} else if err != nil {
			return apierrors.NewServiceUnavailable(err.Error())
		}
	}
	return h.decide(ctx, path, review)
}

// observe records the metrics of one review. refusal is nil if the write was allowed.
func observe(path string, review *admissionv1.AdmissionRequest, refusal *metav1.Status, took time.Duration) {
	webhook, result := "quota", "allowed"
	switch resource := schema.GroupVersionResource(review.Resource); {
	case resource == probeResource:
		return
	case resource == namespacesResource:
		webhook = "namespace"
	case path == ScalePath:
		webhook = "scale"
	}
	if refusal != nil {
		result = "denied"
		if refusal.Code >= http.StatusTooManyRequests {
			result = "undecided"
		}
		metrics.Denials.WithLabelValues(webhook, string(cmp.Or(refusal.Reason, metav1.StatusReasonInternalError))).Inc()
	}
	metrics.AdmissionDuration.WithLabelValues(webhook, result).Observe(took.Seconds())
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	resource := v1alpha1.Resource("admissionreviews")
	// RBAC is not enough: a wildcard role would let its holder reserve a neighbour's quota.
	if who, _ := request.UserFrom(r.Context()); who == nil || who.GetName() != user.APIServerUser {
		return nil, apierrors.NewForbidden(resource, "", errors.New("only kube-apiserver sends admission reviews"))
	}
	if r.Method != http.MethodPost {
		return nil, apierrors.NewMethodNotSupported(resource, r.Method)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxReviewBytes))
	if err != nil {
		return nil, apierrors.NewBadRequest("reading the AdmissionReview: " + err.Error())
	}
	return body, nil
}

func senderOf(review *admissionv1.AdmissionRequest) user.Info {
	sender := &user.DefaultInfo{Name: review.UserInfo.Username, UID: review.UserInfo.UID, Groups: review.UserInfo.Groups, Extra: map[string][]string{}}
	for key, values := range review.UserInfo.Extra {
		sender.Extra[key] = values
	}
	return sender
}

// warningsOf passes warnings on to the sender of the write.
type warningsOf struct {
	response *admissionv1.AdmissionResponse
}

func (w warningsOf) AddWarning(_, text string) {
	w.response.Warnings = append(w.response.Warnings, text)
}

func (h Handler) decide(ctx context.Context, path string, review *admissionv1.AdmissionRequest) error {
	isDryRun := ptr.Deref(review.DryRun, false)
	switch schema.GroupVersionResource(review.Resource) {
	case probeResource:
		answer := apierrors.NewBadRequest(probeAnswer)
		answer.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: objects.ProbeCause}}}
		return answer
	case namespacesResource:
		old, next, err := objectsOf(review, decodeAs[corev1.Namespace])
		if err != nil {
			return err
		}
		return h.Membership.Guard(ctx, metadataOf(old), metadataOf(next), isDryRun)
	}
	old, next, err := objectsOf(review, func(text []byte) (*accounting.Object, error) {
		return accounting.Decode(schema.GroupVersionResource(review.Resource).GroupResource(), text)
	})
	if err != nil || next == nil { // a delete is never charged
		return err
	}
	write := quota.Write{
		ID: review.UID, Resource: schema.GroupVersionResource(review.Resource), Subresource: review.SubResource,
		Object: next, Old: old, DryRun: isDryRun, IsLenient: path == LenientPath,
	}
	// Others can set the label too, such as controllers and restores, so it counts only when Copse writes it.
	if review.UserInfo.Username == h.OwnUser {
		write.Source = write.Object.GetLabels()[v1alpha1.InheritedFromLabel]
	}
	return h.Quota.Admit(ctx, write)
}

func metadataOf(namespace *corev1.Namespace) *tree.Namespace {
	if namespace == nil {
		return nil
	}
	return tree.NamespaceOf(namespace)
}

// objectsOf decodes a review's objects. old is nil for a create, and next is nil for a delete.
func objectsOf[T any](review *admissionv1.AdmissionRequest, decode func([]byte) (*T, error)) (old, next *T, err error) {
	if review.Operation != admissionv1.Create {
		old, err = decode(review.OldObject.Raw)
	}
	if err == nil && review.Operation != admissionv1.Delete {
		next, err = decode(review.Object.Raw)
	}
	if err != nil {
		return nil, nil, apierrors.NewBadRequest("reading the object: " + err.Error())
	}
	return old, next, nil
}

func decodeAs[T any](text []byte) (*T, error) {
	object := new(T)
	return object, utiljson.Unmarshal(text, object)
}
