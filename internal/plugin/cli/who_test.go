package cli

import (
	"errors"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

func TestWhoFailsInEveryFormatIfARowMayBeMissing(t *testing.T) {
	for _, c := range []struct {
		unread, subject string
		isComplete      bool
	}{
		{"", "", true}, {"", "alice", true}, {"acme", "", true}, {"acme", "alice", false}, {"shop", "", false},
	} {
		kube := kubefake.NewClientset()
		kube.PrependReactor("list", "rolebindings", func(action clienttesting.Action) (bool, runtime.Object, error) {
			if action.GetNamespace() == c.unread {
				return true, nil, apierrors.NewForbidden(rbacv1.Resource("rolebindings"), "", errors.New("not yours"))
			}
			binding := rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: action.GetNamespace(), Name: "leads"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "alice"}}}
			return true, &rbacv1.RoleBindingList{Items: []rbacv1.RoleBinding{binding}}, nil
		})
		copse := copsefake.NewSimpleClientset()
		copse.PrependReactor("get", "mynamespaces", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &v1alpha1.MyNamespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}, Status: v1alpha1.MyNamespaceStatus{Parent: "acme"}}, nil
		})
		for _, output := range []outputFormat{forPeople, asCSV, "json"} {
			var shown strings.Builder
			both := newTerminal(&shown)
			o := whoOptions{output: output, subject: c.subject}

			err := o.run(t.Context(), &session{out: both, errOut: both}, &cluster{kube: kube, copse: copse.TenancyV1alpha1(), namespace: "shop"})
			hasRow := strings.Contains(shown.String(), "leads")
			if (err == nil) != c.isComplete || strings.Contains(shown.String(), "Incomplete:") == c.isComplete || hasRow == (c.unread == "shop") {
				t.Errorf("%+v, -o %s: got %v and:\n%s", c, output, err, &shown)
			}
		}
	}
}
