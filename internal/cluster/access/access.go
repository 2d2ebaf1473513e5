// Package access asks the host cluster what a user may do.
package access

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
)

// Right is a verb on a type, in one namespace or, if that is empty, cluster-wide.
type Right struct {
	Verb      string
	Resource  schema.GroupResource
	Namespace string
	// Name, if set, narrows the right to one object.
	Name string
}

// String describes the right for a message, as in "create pods in namespace shop".
func (r Right) String() string {
	if r.Namespace == "" {
		return fmt.Sprintf("%s %s cluster-wide", r.Verb, r.Resource)
	}
	return fmt.Sprintf("%s %s in namespace %s", r.Verb, r.Resource, r.Namespace)
}

// Reviewer makes SubjectAccessReviews. It has no cache, so a right that was just granted or revoked counts at once.
type Reviewer struct {
	Reviews authorizationclient.SubjectAccessReviewInterface
}

// Allows reports whether a user has a right.
func (r Reviewer) Allows(ctx context.Context, who user.Info, right Right) (bool, error) {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range who.GetExtra() {
		extra[key] = values
	}
	review, err := r.Reviews.Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: extra,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: right.Verb, Group: right.Resource.Group, Resource: right.Resource.Resource, Namespace: right.Namespace, Name: right.Name,
		},
	}}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking whether %q may %s: %w", who.GetName(), right, err)
	}
	return review.Status.Allowed, nil
}

// IsDenied reports whether an error is the authorizer's refusal, not admission's. Both are the same 403, so only the wording tells them apart.
func IsDenied(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot ") && strings.Contains(err.Error(), " resource ")
}
