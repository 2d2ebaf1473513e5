package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

const (
	volumeGroup     = "finalized.example.com"
	volumeFinalizer = volumeGroup + "/release"
	// operatorSecret names the Secret without which the operator serves no finalizer.
	operatorSecret = "cloud-token"
)

var (
	volumeType = schema.GroupVersionResource{Group: volumeGroup, Version: "v1", Resource: "volumes"}
	// installVolumes installs the type once, and gives it to namespace admins and to Copse.
	installVolumes = sync.OnceValue(func() error {
		_, err := admin.tryKubectl(context.Background(), fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: volumes.%s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Volume, plural: volumes}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: %[1]s
  labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true", copse.dev/aggregate-to-apiserver: "true"}
rules: [{apiGroups: [%[1]s], resources: [volumes], verbs: ["*"]}]
`, volumeGroup), "apply", "--server-side", "-f", "-")
		return err
	})
)

// operator is a tenant's controller for Volumes. It acts as a ServiceAccount of its home namespace, with the rights of a
// RoleBinding there, and takes its finalizer off a deleted Volume only while it can read its Secret. So it stops, as a real
// one would, once its home is deleted or its binding's copy is withdrawn.
type operator struct {
	*actor
	home string
	// needsCopy makes it also read the Secret's copy beside each Volume. Set it before the first Volume is made.
	needsCopy bool

	watched sync.Map // its keys are namespaces
	stuck   sync.Map // its keys are NAMESPACE/NAME
}

// startOperator gives an operator its binding and its Secret in home, on the shared cluster. It runs until the test ends.
// The Secret opts in to being copied, which takes effect if the HierarchyConfig lists secrets.
func startOperator(t *testing.T, home string) *operator {
	t.Helper()
	check(t, installVolumes())
	admin.apply(t, home, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{kind: ServiceAccount, name: default, namespace: %s}]
---
apiVersion: v1
kind: Secret
metadata: {name: %s, annotations: {propagate.copse.dev/all: "true"}}
`, home, operatorSecret))
	o := &operator{actor: admin.as("system:serviceaccount:" + home + ":default"), home: home}
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(t.Context(), o.serve, 200*time.Millisecond) })
	t.Cleanup(running.Wait)
	return o
}

func (a *actor) volumes(namespace string) dynamic.ResourceInterface {
	return a.dynamic.Resource(volumeType).Namespace(namespace)
}

// createVolume makes a Volume that has the operator's finalizer, in its home or below.
func (o *operator) createVolume(t *testing.T, namespace, name string, owners ...metav1.OwnerReference) {
	t.Helper()
	volume := &unstructured.Unstructured{}
	volume.SetGroupVersionKind(volumeType.GroupVersion().WithKind("Volume"))
	volume.SetName(name)
	volume.SetFinalizers([]string{volumeFinalizer})
	volume.SetOwnerReferences(owners)
	// The type, the aggregated role and the binding's copy each take a moment.
	eventually(t, func() error { return errorOf(o.volumes(namespace).Create(t.Context(), volume, create)) })
	o.watched.Store(namespace, nil)
}

// hang makes the operator leave one Volume's finalizer on, until resume is called.
func (o *operator) hang(namespace, name string) (resume func()) {
	o.stuck.Store(namespace+"/"+name, nil)
	return func() { o.stuck.Delete(namespace + "/" + name) }
}

// serve looks at each Volume once. After any error, the next round tries again.
func (o *operator) serve(ctx context.Context) {
	for key := range o.watched.Range {
		namespace := key.(string)
		found, err := o.volumes(namespace).List(ctx, list)
		if err != nil {
			continue
		}
		for _, volume := range found.Items {
			_, isStuck := o.stuck.Load(namespace + "/" + volume.GetName())
			if volume.GetDeletionTimestamp() == nil || isStuck || !o.hasSecret(ctx, o.home) || o.needsCopy && !o.hasSecret(ctx, namespace) {
				continue
			}
			volume.SetFinalizers(slices.DeleteFunc(volume.GetFinalizers(), func(name string) bool { return name == volumeFinalizer }))
			_, _ = o.volumes(namespace).Update(ctx, &volume, metav1.UpdateOptions{})
		}
	}
}

func (o *operator) hasSecret(ctx context.Context, namespace string) bool {
	secret, err := o.kube.CoreV1().Secrets(namespace).Get(ctx, operatorSecret, get)
	return err == nil && secret.DeletionTimestamp == nil
}
