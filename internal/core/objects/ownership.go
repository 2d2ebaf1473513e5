package objects

import (
	"slices"
	"strings"
)

var (
	ownershipKeys = []string{
		"app.kubernetes.io/instance", // Argo CD's tracking label
		"app.kubernetes.io/managed-by",
		"helm.sh/chart",
		"kubectl.kubernetes.io/last-applied-configuration",
	}
	ownershipDomains = []string{
		"applyset.kubernetes.io",      // kubectl apply --prune
		"argocd.argoproj.io",          // Argo CD
		"kustomize.toolkit.fluxcd.io", // Flux
		"helm.toolkit.fluxcd.io",      // Flux
		"fluxcd.io", "helm.fluxcd.io", // Flux v1
		"meta.helm.sh",                     // Helm
		"kapp.k14s.io", "kappctrl.k14s.io", // Carvel
		"objectset.rio.cattle.io", "fleet.cattle.io", // Rancher Fleet
		"configmanagement.gke.io", "configsync.gke.io", // Config Sync
		"config.k8s.io", "cli-utils.sigs.k8s.io", // kpt and Config Sync
		"internal.kpt.dev",           // kpt
		"tanka.dev",                  // Tanka
		"kubecfg.ksonnet.io",         // kubecfg
		"qbec.io",                    // qbec
		"kluctl.io",                  // Kluctl
		"instance.timoni.sh",         // Timoni
		"werf.io", "project.werf.io", // werf
		"skaffold.dev",                                  // Skaffold
		"pulumi.com",                                    // Pulumi
		"pipecd.dev",                                    // PipeCD
		"app.oam.dev",                                   // KubeVela
		"harness.io",                                    // Harness
		"artifact.spinnaker.io", "moniker.spinnaker.io", // Spinnaker
		"resources.gardener.cloud",        // Gardener
		"projectsveltos.io",               // Sveltos
		"apps.open-cluster-management.io", // Open Cluster Management
		"generate.kyverno.io",             // Kyverno
	}
)

// WithoutOwnership copies labels or annotations, less those by which a deploy tool claims an object. A tool that
// finds its claim on an object that is not in Git prunes it, over and over.
func WithoutOwnership(metadata map[string]string) map[string]string {
	kept := make(map[string]string, len(metadata))
	for key, value := range metadata {
		if !IsOwnership(key) {
			kept[key] = value
		}
	}
	return kept
}

// IsOwnership reports whether a label or annotation key is one by which a deploy tool claims an object.
func IsOwnership(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.Contains(ownershipKeys, key) || slices.Contains(ownershipDomains, domain)
}
