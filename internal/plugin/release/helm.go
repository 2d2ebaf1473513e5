package release

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"copse.dev/copse/internal/core/fit"
)

const hookAnnotation = "helm.sh/hook"

func (m *manifest) isHook() bool { return m.GetAnnotations()[hookAnnotation] != "" }

// stages returns the times at which a manifest is applied. There are none for a Helm hook of another event, such as a test.
func (m *manifest) stages(isUpgrade bool) (stages []fit.Stage) {
	if !m.isHook() {
		return []fit.Stage{fit.Main}
	}
	operation := "install"
	if isUpgrade {
		operation = "upgrade"
	}
	for event := range strings.SplitSeq(m.GetAnnotations()[hookAnnotation], ",") {
		switch strings.ToLower(strings.TrimSpace(event)) {
		case "pre-" + operation:
			stages = append(stages, fit.Before)
		case "post-" + operation:
			stages = append(stages, fit.After)
		}
	}
	return stages
}

// doubtHelmSecret notes if a release that fits leaves no room for the Secret in which Helm would record it. helm template does not print that Secret.
func (p *planner) doubtHelmSecret() {
	record := fit.Change{Namespace: p.Namespace, New: fit.Unit{{Resource: corev1.Resource("secrets")}}, Count: 1}
	if !p.isLimited(p.Namespace, corev1.Resource("secrets")) {
		return
	}
	if verdict := fit.Judge(append(slices.Clip(p.changes), record), p.budgets); !verdict.Fits() {
		p.doubt("the quotas of %s do not allow one more Secret, which Helm needs to record a release", p.Namespace)
	}
}
