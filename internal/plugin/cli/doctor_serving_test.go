package cli

import (
	"encoding/base64"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	certutil "k8s.io/client-go/util/cert"

	"copse.dev/copse/internal/core/objects"
)

func TestDoctorVouchesOnlyForACertificateThatItHasRead(t *testing.T) {
	issue := func() []byte {
		chain, _, err := certutil.GenerateSelfSignedCertKey("copse.copse-system.svc", nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		return chain
	}
	trusted, other := issue(), issue()
	for name, c := range map[string]struct {
		bundle, inSecret []byte
		injectedFrom     string
		result           result
		want             string
	}{
		"Copse's":                           {trusted, trusted, "", resultOK, "valid until"},
		"Copse's, not trusted":              {trusted, other, "", resultFailed, "kubectl delete secret"},
		"the admin's":                       {trusted, nil, "", resultSkipped, "check its expiry yourself"},
		"the admin's, with no bundle":       {nil, nil, "", resultFailed, "put that CA in spec.caBundle"},
		"cert-manager's, after Copse's own": {trusted, other, "copse-system/copse-serving", resultSkipped, "check its expiry yourself"},
	} {
		service := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
			"metadata": map[string]any{"name": "v1alpha1.tenancy.copse.dev", "annotations": map[string]any{certManagerAnnotation: c.injectedFrom}},
			"spec":     map[string]any{"service": map[string]any{"name": "copse", "namespace": "copse-system"}, "caBundle": base64.StdEncoding.EncodeToString(c.bundle)},
		}}
		var secrets []runtime.Object
		if c.inSecret != nil {
			meta := metav1.ObjectMeta{Namespace: "copse-system", Name: objects.ServingSecretName}
			secrets = append(secrets, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{corev1.TLSCertKey: c.inSecret}})
		}
		doctor := &cluster{kube: kubefake.NewClientset(secrets...), dynamic: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), service)}

		found := exam{run: doctor.examineCertificates}.take(t.Context(), readTheLog)
		if found.Result != c.result || !strings.Contains(found.Message+found.Cure, c.want) {
			t.Errorf("%s: got %+v, want %s with %q", name, found, c.result, c.want)
		}
	}
}
