package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	copsefake "copse.dev/copse/pkg/generated/clientset/versioned/fake"
)

func TestDeleteGoesOnWhileNamespacesKeepGoing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := kubefake.NewSimpleClientset()
		var tasks []*task
		// Kubernetes finishes one every 4 s, so the last takes four times the timeout.
		for i := range 5 {
			name := fmt.Sprint("leaf-", i)
			if err := kube.Tracker().Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, DeletionTimestamp: new(metav1.Now())}}); err != nil {
				t.Fatal(err)
			}
			time.AfterFunc(time.Duration(i+1)*4*time.Second, func() { _ = kube.CoreV1().Namespaces().Delete(t.Context(), name, metav1.DeleteOptions{}) })
			tasks = append(tasks, &task{name: name, parent: "top"})
		}
		var progress strings.Builder
		d := &offboarding{
			deleteOptions: &deleteOptions{timeout: 5 * time.Second},
			session:       newSession(genericiooptions.IOStreams{Out: io.Discard, ErrOut: &progress}),
			cluster:       &cluster{kube: kube, copse: copsefake.NewSimpleClientset().TenancyV1alpha1()},
		}
		err := d.work(t.Context(), tasks)
		if err != nil || strings.Count(progress.String(), ": gone\n") != len(tasks) {
			t.Errorf("got %v after:\n%s", err, &progress)
		}
	})
}

func TestDeleteListsAllNamespacesOnlyToSearchThem(t *testing.T) {
	for _, c := range []struct {
		isVisible, isParentGiven bool
		want                     string
	}{
		{true, false, `["metadata.name=shop"]`},
		{false, true, `["metadata.name=shop" "metadata.name=team"]`},
		{false, false, `["metadata.name=shop" ""]`},
	} {
		copse := copsefake.NewSimpleClientset()
		if c.isVisible {
			copse = copsefake.NewSimpleClientset(&v1alpha1.MyNamespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
		}
		_, err := (&cluster{copse: copse.TenancyV1alpha1(), namespace: "team"}).forestToSearch(t.Context(), "shop", c.isParentGiven)
		var selectors []string
		for _, action := range copse.Actions() {
			selectors = append(selectors, action.(clienttesting.ListAction).GetListRestrictions().Fields.String())
		}
		if got := fmt.Sprintf("%q", selectors); err != nil || got != c.want {
			t.Errorf("%+v: got %s and %v", c, got, err)
		}
	}
}

func TestDeleteNamesOnlyOneTypeThatItMayNotList(t *testing.T) {
	var written strings.Builder
	showContents(newTerminal(&written), []contents{{Name: "shop", Forbidden: []string{"csistoragecapacities.storage.k8s.io", "podtemplates", "volumes.example.com"}}})
	want := "\nNot checked: you may not list volumes.example.com (and 2 more). Any such objects are deleted too.\n"
	if !strings.HasSuffix(written.String(), want) {
		t.Errorf("got %q, want it to end in %q", &written, want)
	}
}
