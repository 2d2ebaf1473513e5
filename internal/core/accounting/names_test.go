package accounting

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestNativeType(t *testing.T) {
	for want, names := range map[string][]corev1.ResourceName{
		"pods":                                  {"cpu", "limits.memory", "requests.ephemeral-storage", "hugepages-1Gi", "requests.hugepages-2Mi"},
		"pods, whole":                           {"pods", "count/pods", "requests.example.com/gpu"},
		"services, whole":                       {"services", "services.nodeports", "services.loadbalancers"},
		"persistentvolumeclaims":                {"requests.storage", "gold.storageclass.storage.k8s.io/requests.storage"},
		"persistentvolumeclaims, whole":         {"persistentvolumeclaims", "requests.gold.storageclass.storage.k8s.io/persistentvolumeclaims"},
		"resourceclaims.resource.k8s.io, whole": {"gpu.example.com.deviceclass.resource.k8s.io/devices"},
		"buckets.example.com, whole":            {"count/buckets.example.com"},
		"namespaces, whole":                     {"namespaces"},
		"none": {
			"", "deployments", "storage", "limits.hugepages-2Mi", "example.com/gpu", "limits.example.com/gpu", "requests.gpu",
			"gold.storageclass.storage.k8s.io/pods", "count/pods.",
		},
	} {
		for _, name := range names {
			resource, isWhole, found := NativeType(name)
			got := resource.String()
			if !found {
				got = "none"
			} else if isWhole {
				got += ", whole"
			}
			if got != want {
				t.Errorf("%q: got %s, want %s", name, got, want)
			}
		}
	}
}

func TestTypes(t *testing.T) {
	types, expressions := Types(*specOf(t, `{hard: {services: 1, pods: 1, cpu: 1, example.com/a: 1, example.com/b: 1}, measures: [
		{name: example.com/a, resource: pods, expression: "1"}, {name: example.com/b, group: apps, resource: deployments, expression: "2"}]}`))
	var got string
	for _, resource := range types {
		got += fmt.Sprintf("%s%v ", resource, expressions[resource])
	}
	if want := "deployments.apps[2] pods[1] services[] "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAnUnscopedLimitOnAnExtendedResourceCoversClaims(t *testing.T) {
	for spec, want := range map[string]string{
		`hard: {requests.example.com/gpu: 1}`:                                "[pods resourceclaims.resource.k8s.io]",
		`hard: {requests.deviceclass.resource.kubernetes.io/gpu: 1}`:         "[pods resourceclaims.resource.k8s.io]",
		`{hard: {requests.example.com/gpu: 1}, scopes: [Terminating]}`:       "[pods]",
		`hard: {requests.cpu: 1, count/pods: 1, requests.hugepages-2Mi: 2M}`: "[pods]",
	} {
		if types, _ := Types(*specOf(t, spec)); fmt.Sprint(types) != want {
			t.Errorf("%s: got %v, want %s", spec, types, want)
		}
	}
}

func TestSynonymsGoBothWays(t *testing.T) {
	for name, want := range map[corev1.ResourceName]corev1.ResourceName{
		"cpu": "requests.cpu", "memory": "requests.memory", "ephemeral-storage": "requests.ephemeral-storage", "hugepages-2Mi": "requests.hugepages-2Mi",
		"secrets": "count/secrets", "services": "count/services",
		"pods": "", "count/pods": "", "limits.cpu": "", "requests.storage": "", "requests.example.com/gpu": "",
	} {
		if got := Synonym(name); got != want || want != "" && Synonym(want) != name {
			t.Errorf("%s: got %q, and back %q; want %q", name, got, Synonym(got), want)
		}
	}
}
