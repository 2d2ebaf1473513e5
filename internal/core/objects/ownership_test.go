package objects

import (
	"maps"
	"testing"
)

func TestWithoutOwnershipDropsOnlyClaims(t *testing.T) {
	want := map[string]string{"team": "red", "app.kubernetes.io/name": "web", "example.com/meta.helm.sh": "kept"}
	claimed := map[string]string{
		"app.kubernetes.io/instance":                       "shop",
		"argocd.argoproj.io/tracking-id":                   "shop",
		"kustomize.toolkit.fluxcd.io/name":                 "shop",
		"kapp.k14s.io/app":                                 "1700000000",
		"kapp.k14s.io/identity":                            "v1;shop//ConfigMap/web;v1",
		"objectset.rio.cattle.io/hash":                     "abc",
		"config.k8s.io/owning-inventory":                   "shop",
		"tanka.dev/environment":                            "abc",
		"meta.helm.sh/release-name":                        "shop",
		"kubectl.kubernetes.io/last-applied-configuration": "{}",
	}
	maps.Copy(claimed, want)
	original := maps.Clone(claimed)
	if got := WithoutOwnership(claimed); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !maps.Equal(claimed, original) {
		t.Error("the source was changed")
	}
}
