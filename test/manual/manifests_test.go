package manual

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/apis/tenancy/validation"
)

// checkManifests checks each document of a YAML stream.
func checkManifests(text string) error {
	scheme := runtime.NewScheme()
	errs := []error{builtin.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return errors.Join(errs...)
		}
		if err != nil {
			return err
		}
		errs = append(errs, checkManifest(scheme, document))
	}
}

// checkManifest decodes an object strictly. Of another project's kind, it checks only the syntax and the name.
func checkManifest(scheme *runtime.Scheme, document []byte) error {
	var head metav1.PartialObjectMetadata
	if err := yaml.Unmarshal(document, &head); err != nil {
		return err
	}
	if head.APIVersion == "" || head.Kind == "" || head.Name == "" && head.Kind != "NamespaceMove" {
		return errors.New("a yaml block must have whole objects, with apiVersion, kind and metadata.name")
	}
	group := head.GroupVersionKind().Group
	if !scheme.IsGroupRegistered(group) && !strings.HasSuffix(group, "copse.dev") {
		return nil
	}
	object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer().Decode(document, nil, nil)
	if err != nil {
		return err
	}
	scheme.Default(object)
	return validateOwnKind(object).ToAggregate()
}

func validateOwnKind(object runtime.Object) field.ErrorList {
	switch object := object.(type) {
	case *v1alpha1.HierarchyConfig:
		return validation.ValidateHierarchyConfig(object)
	case *v1alpha1.Subnamespace:
		return validation.ValidateSubnamespace(object)
	case *v1alpha1.NamespaceMove:
		return validation.ValidateNamespaceMove(object)
	case *v1alpha1.TreeQuota:
		return validation.ValidateTreeQuota(object)
	case *v1alpha1.ReadinessCheck:
		return validation.ValidateReadinessCheck(object)
	case *v1alpha1.BindingPolicy:
		return validation.ValidateBindingPolicy(object)
	case *v1alpha1.ClusterBindingPolicy:
		return validation.ValidateClusterBindingPolicy(object)
	}
	return nil
}

func TestManifestSamples(t *testing.T) {
	const quota = "apiVersion: tenancy.copse.dev/v1alpha1\nkind: TreeQuota\nmetadata: {name: a}\n"
	const namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n"
	expectOfBlocks(t, "yaml", map[string]string{
		namespace + "---\n" + quota + "spec: {hard: {pods: 1}}":           "",
		"{apiVersion: example.com/v1, kind: Bucket, metadata: {name: a}}": "",

		"spec: {hard: {pods: 1}}":                                   "whole objects",
		quota + "spec: {hard: {pods: 1}":                            "error converting YAML",
		quota + "spec: {hard: {pods: 1}, soft: {}}":                 `unknown field "spec.soft"`,
		namespace + "---\n" + quota + "spec: {hard: {pods: -1}}":    "spec.hard[pods]",
		namespace + "labels: {}":                                    `unknown field "labels"`,
		strings.Replace(quota, "TreeQuota", "SubtreeQuota", 1):      `no kind "SubtreeQuota"`,
		strings.Replace(quota, "tenancy.copse.dev", "copse.dev", 1): `no kind "TreeQuota"`,
	})
}
