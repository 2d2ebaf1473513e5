package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// grantSubnamespaces lets a user manage Subnamespaces in a namespace and, if flowsDown is set, below it.
func (a *actor) grantSubnamespaces(t *testing.T, user *actor, namespace string, flowsDown bool) {
	t.Helper()
	annotations := "{}"
	if !flowsDown {
		annotations = fmt.Sprintf(`{%s: "true"}`, v1alpha1.NoneAnnotation)
	}
	a.apply(t, namespace, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: subnamespaces}
rules: [{apiGroups: [tenancy.copse.dev], resources: [subnamespaces], verbs: [get, list, create, patch, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: subnamespaces, annotations: %s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: subnamespaces}
subjects: [{kind: User, name: %s}]
`, annotations, user.config.Impersonate.UserName))
	user.awaitSubnamespaces(t, namespace)
}

func (a *actor) awaitSubnamespaces(t *testing.T, namespaces ...string) {
	t.Helper()
	for _, namespace := range namespaces {
		eventually(t, func() error { return errorOf(a.copse.Subnamespaces(namespace).List(t.Context(), list)) })
	}
}

func TestDeleteTakesNoRightToDeleteBelowTheParent(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	top := admin.subnamespace(t, root)
	leaf := admin.subnamespace(t, top)
	viewer := admin.tenant(t, "view", root, top, leaf)
	admin.grantSubnamespaces(t, viewer, root, false)
	offboard := []string{"delete", top, "--allow-cascading-deletion", "--yes"}

	// The pod would go with its owner, which the caller may not delete. That is found before anything is deleted.
	admin.kubectl(t, "create", "deployment", "web", "-n", top, "--image", "web", "--replicas", "0")
	owner := succeeds(admin.kube.AppsV1().Deployments(top).Get(t.Context(), "web", get))(t)
	held := pod("held")
	held.Finalizers = []string{"example.com/hold"}
	held.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: owner.UID, Controller: new(true)}}
	succeeds(admin.kube.CoreV1().Pods(top).Create(t.Context(), held, create))(t)
	eventually(t, func() error {
		return contains(viewer.pluginFails(t, append(offboard, "--dry-run")...), "you may not delete its owner deployments.apps/web")
	})
	admin.kubectl(t, "patch", "pod", "held", "-n", top, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)

	viewer.plugin(t, offboard...)
	expect(t, errors.Join(admin.lacksNamespace(t, top), admin.lacksNamespace(t, leaf)))
}

func TestDeleteWaitsForACallerWhoMayUseOnlySubnamespaces(t *testing.T) {
	t.Parallel()
	root, job := admin.root(t), admin.as(unique("job"))
	admin.grantSubnamespaces(t, job, root, true)
	top := admin.subnamespace(t, root)
	leaf := admin.subnamespace(t, top)
	job.awaitSubnamespaces(t, top, leaf)

	stdout, stderr, err := job.tryPlugin(t, "", "delete", top, "-n", root, "--allow-cascading-deletion", "--yes", "-o", "json")
	expect(t, errors.Join(err, contains(stdout, `"gone": true`), contains(stderr, leaf+": gone\n"+top+": terminating\n")))
	expect(t, errors.Join(admin.lacksNamespace(t, top), admin.lacksNamespace(t, leaf)))
}

func TestDeleteWaitsForAChildThatItCouldNotSee(t *testing.T) {
	t.Parallel()
	root, pipeline := newPipeline(t)
	admin.kubectl(t, "annotate", "rolebinding", "pipeline", "-n", root, v1alpha1.NoneAnnotation+"=true")
	top, sibling := admin.subnamespace(t, root), admin.subnamespace(t, root)
	hidden := admin.subnamespace(t, top)
	for _, namespace := range []string{hidden, sibling} {
		admin.apply(t, namespace, "{apiVersion: v1, kind: ConfigMap, metadata: {name: lock, finalizers: [example.com/lock]}}")
	}
	unlock := func(namespace string) {
		admin.kubectl(t, "patch", "configmap", "lock", "-n", namespace, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	}
	eventually(t, func() error {
		return failsWith(errorOf(pipeline.copse.Subnamespaces(top).List(t.Context(), list)), apierrors.IsForbidden)
	})

	printed := &runningGet{}
	command := pipeline.pluginCommand(t, "delete", top, "--allow-cascading-deletion", "--yes", "--timeout", patience.String())
	command.Stdout, command.Stderr = printed, printed
	check(t, command.Start())
	printed.await(t, top+": terminating")
	// Someone else's delete hangs meanwhile, and is not this command's to wait for.
	check(t, admin.copse.Subnamespaces(root).Delete(t.Context(), sibling, remove))
	printed.await(t, top+": gone", hidden+": terminating")
	unlock(hidden)
	expect(t, errors.Join(command.Wait(), admin.lacksNamespace(t, hidden), lacks(printed.String(), sibling)))
	unlock(sibling)
}

func TestDeleteNamesAFinalizerOfTheSubnamespaceItself(t *testing.T) {
	t.Parallel()
	root, pipeline := newPipeline(t)
	top := pipeline.subnamespace(t, root)
	pipeline.kubectl(t, "patch", "subnamespace", top, "-n", root, "--type=merge", "-p", `{"metadata":{"finalizers":["example.com/audit"]},"spec":{"deletionPolicy":"Retain"}}`)
	expect(t, contains(pipeline.pluginFails(t, "delete", top, "--yes", "--timeout=1ms"), top+" has the finalizer example.com/audit"))
	pipeline.kubectl(t, "patch", "subnamespace", top, "-n", root, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
}

func TestDeleteIgnoresThatAnotherJobWasQuicker(t *testing.T) {
	t.Parallel()
	root, pipeline := newPipeline(t)
	top := pipeline.subnamespace(t, root)
	command := pipeline.pluginCommand(t, "delete", top, "--ignore-not-found", "--wait=false")
	answer, stderr := succeeds(command.StdinPipe())(t), bufio.NewReader(succeeds(command.StderrPipe())(t))
	check(t, command.Start())
	check(t, contains(succeeds(stderr.ReadString(']'))(t), "[y/N]"))
	check(t, pipeline.copse.Subnamespaces(root).Delete(t.Context(), top, remove))
	succeeds(io.WriteString(answer, "y\n"))(t)
	expect(t, errors.Join(lacks(string(succeeds(io.ReadAll(stderr))(t)), "error"), command.Wait()))
}

func TestTreeAndWhoFindTheOrphansOfADeletedNamespace(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	top, kept := admin.subnamespace(t, root), unique("kept")
	succeeds(admin.copse.Subnamespaces(top).Create(t.Context(), &v1alpha1.Subnamespace{
		ObjectMeta: metav1.ObjectMeta{Name: kept}, Spec: v1alpha1.SubnamespaceSpec{DeletionPolicy: v1alpha1.DeletionPolicyRetain},
	}, create))(t)
	admin.kubectl(t, "create", "rolebinding", "spare", "-n", kept, "--clusterrole", "admin", "--user", "alice")
	admin.plugin(t, "delete", top, "--allow-cascading-deletion", "--yes")
	eventually(t, func() error {
		return failsWith(errorOf(admin.copse.MyNamespaces().Get(t.Context(), top, get)), apierrors.IsNotFound)
	})

	expect(t, contains(admin.plugin(t, "tree", top), kept+" (in "+top+")"))
	expect(t, contains(admin.plugin(t, "tree", root), kept+" (in "+top+")"))
	expect(t, contains(admin.plugin(t, "get", "rolebindings", "-n", root), "spare"))
	expect(t, lacks(admin.kubectl(t, "get", "mynamespaces", "--field-selector", "subtree="+root), kept))
	expect(t, contains(admin.plugin(t, "who", "-n", root, "--subject", "alice"), kept, "spare"))
	expect(t, contains(admin.pluginFails(t, "tree", "a,!b"), "does not exist"))
}
