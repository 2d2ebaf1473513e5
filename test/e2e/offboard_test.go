package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// newPipeline returns a root, and a ServiceAccount there whose only rights are an admin's in that root.
func newPipeline(t *testing.T) (root string, pipeline *actor) {
	t.Helper()
	root = admin.root(t)
	admin.kubectl(t, "create", "rolebinding", "pipeline", "-n", root, "--clusterrole", "admin", "--serviceaccount", root+":pipeline")
	pipeline = admin.as("system:serviceaccount:" + root + ":pipeline")
	eventually(t, func() error { return errorOf(pipeline.copse.Subnamespaces(root).List(t.Context(), list)) })
	return root, pipeline
}

func (a *actor) lacksNamespace(t *testing.T, name string) error {
	return failsWith(errorOf(a.kube.CoreV1().Namespaces().Get(t.Context(), name, get)), apierrors.IsNotFound)
}

// keepsVolume checks that the Volume data is there, and that nobody has asked for its delete.
func (a *actor) keepsVolume(t *testing.T, namespace string) error {
	volume, err := a.volumes(namespace).Get(t.Context(), "data", get)
	if err == nil && volume.GetDeletionTimestamp() != nil {
		return fmt.Errorf("the Volume in %s is being deleted", namespace)
	}
	return err
}

func TestOffboardingThreeLevelsLeavesNothingTerminating(t *testing.T) {
	admin.configure(t, "{resources: [{resource: secrets, mode: AllowPropagate}]}")
	root, pipeline := newPipeline(t)
	top := pipeline.subnamespace(t, root)
	middle := pipeline.subnamespace(t, top)
	leaf := pipeline.subnamespace(t, middle)
	o := startOperator(t, top)
	o.needsCopy = true
	for _, namespace := range []string{middle, leaf} {
		eventually(t, func() error {
			return errorOf(admin.kube.CoreV1().Secrets(namespace).Get(t.Context(), operatorSecret, get))
		})
	}
	t.Parallel() // the copies stay when other tests take Secrets out of the HierarchyConfig

	succeeds(sourceController())(t)
	// The operator's own Deployment owns a Volume. The claim has only Kubernetes' finalizer, and needs the cascade.
	pipeline.kubectl(t, "create", "deployment", "operator", "-n", top, "--image", "operator", "--replicas", "0")
	deployment := succeeds(admin.kube.AppsV1().Deployments(top).Get(t.Context(), "operator", get))(t)
	o.createVolume(t, top, "data", metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "operator", UID: deployment.UID, Controller: new(true)})
	o.createVolume(t, middle, "data")
	o.createVolume(t, leaf, "data")
	pipeline.apply(t, leaf, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	pipeline.pretend(t, middle, "dns")

	expect(t, contains(pipeline.pluginFails(t, "delete", middle, "-n", root, "--ignore-not-found"), "is below "+top+", but -n names "+root))
	// A refusal at the bottom comes before anything is deleted.
	setPolicy := func(policy v1alpha1.DeletionPolicy) {
		patch := fmt.Appendf(nil, `{"spec":{"deletionPolicy":%q}}`, policy)
		succeeds(pipeline.copse.Subnamespaces(middle).Patch(t.Context(), leaf, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	offboard := []string{"delete", top, "--allow-cascading-deletion", "--yes"}
	setPolicy(v1alpha1.DeletionPolicyRetain)
	expect(t, contains(pipeline.pluginFails(t, offboard...), "would be retained"))
	expect(t, errors.Join(admin.keepsVolume(t, top), admin.keepsVolume(t, middle), admin.keepsVolume(t, leaf)))
	setPolicy(v1alpha1.DeletionPolicyDelete)

	stdout, stderr, err := pipeline.tryPlugin(t, "", append(offboard, "--timeout", patience.String(), "-o", "json")...)
	check(t, err)
	expect(t, contains(stdout, `"deleted": true`, `"gone": true`, `"volumes.`+volumeGroup+`/data"`))
	expect(t, contains(stderr, leaf+": gone\n"+middle+": waiting: ", middle+": gone\n"+top+": waiting: volumes."+volumeGroup+"/data has the finalizer "+volumeFinalizer))
	expect(t, errors.Join(admin.lacksNamespace(t, top), admin.lacksNamespace(t, middle), admin.lacksNamespace(t, leaf)))

	expect(t, contains(pipeline.pluginFails(t, offboard...), "there is no Subnamespace "+top))
	expect(t, contains(pipeline.plugin(t, append(offboard, "--ignore-not-found")...), "nothing to delete"))
}

func TestAHangStopsTheDeleteWithAllAboveIntact(t *testing.T) {
	t.Parallel()
	controller := succeeds(sourceController())(t)
	root, pipeline := newPipeline(t)
	top := pipeline.subnamespace(t, root)
	slow, sibling := pipeline.subnamespace(t, top), pipeline.subnamespace(t, top)
	o := startOperator(t, top)
	o.createVolume(t, top, "data")
	o.createVolume(t, slow, "data")
	resume := o.hang(slow, "data")
	pipeline.pretend(t, slow, "dns")
	controller.Behave(slow, "dns", failing("Delete", "the zone is in use"))
	pipeline.apply(t, slow, "{apiVersion: v1, kind: Secret, metadata: {name: guarded, finalizers: [example.com/guard]}}")

	offboard := []string{"delete", top, "--allow-cascading-deletion", "--yes", "--wait=false"}
	stopsWith := func(parts ...string) {
		t.Helper()
		// A run may also stop at a step that is only slower than the timeout.
		eventually(t, func() error { return contains(pipeline.pluginFails(t, append(offboard, "--timeout=1s")...), parts...) })
	}
	stopsWith("in namespace "+slow+": volumes."+volumeGroup+"/data has the finalizer "+volumeFinalizer, "run the command again")
	resume()
	// The extension owns a Secret, so its turn comes after the Volume's.
	stopsWith("in namespace " + slow + ": extensions." + protocolGroup() + "/dns has the finalizer example.com/pretend; its last error: the zone is in use")
	guarded := succeeds(admin.kube.CoreV1().Secrets(slow).Get(t.Context(), "guarded", get))(t)
	expect(t, errors.Join(admin.keepsVolume(t, top), equal(guarded.DeletionTimestamp, nil)))
	expect(t, equal([]bool{admin.isGoing(t, top), admin.isGoing(t, slow), admin.isGoing(t, sibling)}, []bool{false, false, true}))

	controller.Behave(slow, "dns", failing("", ""))
	guarded.Finalizers = nil
	succeeds(admin.kube.CoreV1().Secrets(slow).Update(t.Context(), guarded, metav1.UpdateOptions{}))(t)
	expect(t, contains(pipeline.plugin(t, offboard...), "subnamespace/"+top+" deleted from "+root))
	expect(t, errors.Join(admin.lacksNamespace(t, slow), admin.lacksNamespace(t, sibling), equal(admin.isGoing(t, top), true)))

	// The Subnamespace has gone, and a further run waits for its namespace.
	pipeline.plugin(t, "delete", top, "--ignore-not-found")
	expect(t, admin.lacksNamespace(t, top))
}

func TestDeleteLeavesAloneWhatChangedWhileItAsked(t *testing.T) {
	t.Parallel()
	root, pipeline := newPipeline(t)
	top := pipeline.subnamespace(t, root)
	startOperator(t, top).createVolume(t, top, "data")

	command := pipeline.pluginCommand(t, "delete", top, "--allow-cascading-deletion")
	answer, stderr := succeeds(command.StdinPipe())(t), bufio.NewReader(succeeds(command.StderrPipe())(t))
	check(t, command.Start())
	check(t, contains(succeeds(stderr.ReadString(']'))(t), "[y/N]"))
	late := pipeline.subnamespace(t, top)
	succeeds(io.WriteString(answer, "y\n"))(t)
	expect(t, contains(string(succeeds(io.ReadAll(stderr))(t)), "the Subnamespace "+late+" has appeared in "+top))
	expect(t, equal(command.Wait() != nil, true))
	expect(t, errors.Join(admin.keepsVolume(t, top), equal(admin.isGoing(t, top) || admin.isGoing(t, late), false)))
}

func TestDeleteServesACallerWhoCannotSeeBelowTheParent(t *testing.T) {
	t.Parallel()
	root, pipeline := newPipeline(t)
	admin.kubectl(t, "annotate", "rolebinding", "pipeline", "-n", root, v1alpha1.NoneAnnotation+"=true")
	top := admin.subnamespace(t, root)
	eventually(t, func() error {
		return failsWith(errorOf(pipeline.kube.CoreV1().Namespaces().Get(t.Context(), top, get)), apierrors.IsForbidden)
	})

	stdout, stderr, err := pipeline.tryPlugin(t, "", "delete", top, "--yes")
	expect(t, errors.Join(err, contains(stdout, "Not checked: you may not list the Subnamespaces in "+top), contains(stderr, top+": gone")))
	expect(t, admin.lacksNamespace(t, top))
}

func TestAClusterAdminsDeleteLeavesARetainedNamespaceWhole(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	top := admin.subnamespace(t, root)
	middle, kept := admin.subnamespace(t, top), unique("kept")
	succeeds(admin.copse.Subnamespaces(middle).Create(t.Context(), &v1alpha1.Subnamespace{
		ObjectMeta: metav1.ObjectMeta{Name: kept}, Spec: v1alpha1.SubnamespaceSpec{DeletionPolicy: v1alpha1.DeletionPolicyRetain},
	}, create))(t)
	o := startOperator(t, top)
	o.createVolume(t, middle, "data")
	o.createVolume(t, kept, "data")

	admin.plugin(t, "delete", top, "--allow-cascading-deletion", "--yes")
	expect(t, errors.Join(admin.lacksNamespace(t, top), admin.lacksNamespace(t, middle), admin.keepsVolume(t, kept), equal(admin.isGoing(t, kept), false)))
}

func TestDoctorAndTreeNameAStuckNamespace(t *testing.T) {
	t.Parallel()
	root, pipeline := newPipeline(t)
	stuck := pipeline.subnamespace(t, root)
	pipeline.apply(t, stuck, "{apiVersion: v1, kind: ConfigMap, metadata: {name: lock, finalizers: [example.com/lock]}}")
	check(t, pipeline.copse.Subnamespaces(root).Delete(t.Context(), stuck, remove))
	_, neighbour := newPipeline(t)
	awaitObject(t, pipeline.copse.MyNamespaces(), root, func(mine *v1alpha1.MyNamespace) error {
		return contains(fmt.Sprint(mine.Status.Terminating), stuck, "example.com/lock")
	})

	expect(t, contains(pipeline.plugin(t, "tree"), stuck+"   Terminating for ", "example.com/lock", "the controller that should remove the finalizer"))
	doctor := strings.Join(strings.Fields(pipeline.plugin(t, "doctor", "-n", root)), " ")
	expect(t, contains(doctor, "Warning Deletions namespace "+stuck+" has been terminating for ", "example.com/lock"))
	expect(t, contains(admin.plugin(t, "tree", root), "── "+stuck+"   Terminating", "configmaps/lock has the finalizer example.com/lock"))
	expect(t, lacks(neighbour.plugin(t, "tree", "-o", "json"), stuck))
	expect(t, contains(pipeline.pluginFails(t, "delete", stuck, "--timeout=1ms"), "namespace "+stuck+" is terminating", "example.com/lock"))

	admin.kubectl(t, "patch", "configmap", "lock", "-n", stuck, "-p", `{"metadata":{"finalizers":null}}`, "--type=merge")
}
