package tree

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// podSecurityLabels each name a Pod Security level. The label of the same name with versionSuffix says which release's rules it follows.
var podSecurityLabels = []string{"pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/warn"}

const versionSuffix = "-version"

func isPodSecurity(key string) bool {
	return slices.Contains(podSecurityLabels, strings.TrimSuffix(key, versionSuffix))
}

// prevailing decides which of an upper layer's keys win over those of a namespace. It returns the value
// to write for each, or nil for a key to take off. The upper layer wins, with two exceptions: the
// namespace keeps the keys that it is exempt from, and its own Pod Security level if that is stricter.
func prevailing(upper Keys, beneath *Namespace) map[Part]map[string]*string {
	result := map[Part]map[string]*string{Labels: {}, Annotations: {}}
	for part, values := range upper {
		for key, value := range values {
			result[part][key] = &value
		}
	}
	for _, level := range podSecurityLabels {
		version := level + versionSuffix
		_, hasOwnLevel := beneath.Labels[level]
		_, hasOwnVersion := beneath.Labels[version]
		hasUpperLevel := result[Labels][level] != nil
		switch {
		case hasOwnLevel && (!hasUpperLevel || compareStrictness(level, beneath.Labels, upper[Labels]) > 0):
			delete(result[Labels], level)
			delete(result[Labels], version)
		case hasUpperLevel && hasOwnVersion && result[Labels][version] == nil:
			// An old version would weaken the level that wins.
			result[Labels][version] = nil
		}
	}
	for _, key := range KeptKeys(beneath) {
		delete(result[Labels], key)
		delete(result[Annotations], key)
	}
	return result
}

// compareStrictness compares the Pod Security levels that two sets of labels give under one key. Of two equal
// levels, the one with the later version is stricter. As in Kubernetes, a level that cannot be read counts as
// restricted, and a version that is absent or cannot be read counts as the latest.
func compareStrictness(key string, a, b map[string]string) int {
	level := func(labels map[string]string) int {
		if rank := slices.Index([]string{"privileged", "baseline"}, labels[key]); rank >= 0 {
			return rank
		}
		return math.MaxInt
	}
	return cmp.Or(cmp.Compare(level(a), level(b)), cmp.Compare(minorVersion(key, a), minorVersion(key, b)))
}

func minorVersion(key string, labels map[string]string) int {
	text, isPinned := strings.CutPrefix(labels[key+versionSuffix], "v1.")
	minor, err := strconv.Atoi(text)
	if !isPinned || err != nil {
		return math.MaxInt
	}
	return minor
}

// OlderPin returns a Pod Security version label that a change of labels pins to an earlier release than the inherited level's, or "".
// A stricter level wins with its version, but an early release lacks some checks: restricted at v1.0 admits pods that the latest baseline refuses.
func (p Position) OlderPin(before, after map[string]string) string {
	inherited := p.inherited()[Labels]
	for _, level := range podSecurityLabels {
		version := level + versionSuffix
		isChanged := before[level] != after[level] || before[version] != after[version]
		isProtected := inherited[level] != "" && inherited[level] != "privileged"
		if isChanged && isProtected && minorVersion(level, after) < minorVersion(level, inherited) {
			return version
		}
	}
	return ""
}

// KeptKeys lists the keys that a namespace is exempt from inheriting. Exempting a Pod Security level also exempts its version label.
func KeptKeys(namespace *Namespace) []string {
	var keys []string
	for key := range strings.SplitSeq(Annotations.Of(namespace)[v1alpha1.KeepOwnKeysAnnotation], ",") {
		key = strings.TrimSpace(key)
		if key != "" {
			keys = append(keys, key)
		}
		if slices.Contains(podSecurityLabels, key) {
			keys = append(keys, key+versionSuffix)
		}
	}
	return keys
}
