package manual

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var (
	// ownKey matches a label or an annotation, without the ancestor or group that some have in front.
	ownKey = regexp.MustCompile(`(?:\b[a-z]+\.)?copse\.dev/[\w*-]*`)
	// notAKey matches what only looks like one: a glob, an import path, the API version, and the seed of views' UIDs.
	notAKey = regexp.MustCompile(`\*$|^copse\.dev/(copse|view)$|^tenancy\.`)
	metric  = regexp.MustCompile(`\bcopse_[a-z_]+`)
)

// keysIn returns the labels and annotations in a text. The source completes some prefixes as it runs, and those end in NAME.
func keysIn(text string) sets.Set[string] {
	keys := sets.New[string]()
	for _, key := range ownKey.FindAllString(strings.ReplaceAll(text, "%s", "NAME"), -1) {
		if strings.HasSuffix(key, "/") {
			key += "NAME"
		}
		if !notAKey.MatchString(key) {
			keys.Insert(key)
		}
	}
	return keys
}

// metricsIn returns the metrics in a text. The series of a histogram's buckets count as the histogram.
func metricsIn(text string) sets.Set[string] {
	names := sets.New[string]()
	for _, name := range metric.FindAllString(text, -1) {
		names.Insert(strings.TrimSuffix(name, "_bucket"))
	}
	return names
}

func checkNames(onPage, inSource sets.Set[string]) error {
	var errs []error
	for _, name := range sets.List(inSource.Difference(onPage)) {
		errs = append(errs, fmt.Errorf("the page lacks %s", name))
	}
	for _, name := range sets.List(onPage.Difference(inSource)) {
		errs = append(errs, fmt.Errorf("the source lacks %s", name))
	}
	return errors.Join(errs...)
}

func TestLabelsPageNamesEveryKeyAndNoOther(t *testing.T) {
	const name = "docs/reference/labels.md"
	f := repository(t)
	texts := append(f.literals(), tree.QuotaLabel(schema.GroupResource{Resource: "RESOURCE"}))
	for _, list := range allow.Names {
		texts = append(texts, v1alpha1.AllowAnnotationPrefix+string(list))
	}
	for _, file := range f.named(".yaml") {
		if strings.HasPrefix(file, chart) {
			texts = append(texts, f[file])
		}
	}
	inSource := keysIn(strings.Join(texts, "\n"))
	expect(t, at(name, checkNames(keysIn(f[name]), inSource)), "")

	expect(t, checkNames(keysIn(f[name]+"`copse.dev/colour`"), inSource), "the source lacks copse.dev/colour")
	for _, key := range []string{"copse.dev/beat", "allow.copse.dev/tolerations", "effective.copse.dev/NAME", "tree.copse.dev/depth"} {
		expect(t, checkNames(keysIn(strings.ReplaceAll(f[name], key, "")), inSource), "the page lacks "+key)
	}
}

func TestMetricsPageNamesEveryMetricAndNoOther(t *testing.T) {
	const name = "docs/reference/metrics.md"
	f := repository(t)
	inSource := metricsIn(strings.Join(f.literals(), "\n"))
	expect(t, at(name, checkNames(metricsIn(f[name]), inSource)), "")

	expect(t, checkNames(metricsIn(f[name]+"`copse_leaves`"), inSource), "the source lacks copse_leaves")
	expect(t, checkNames(metricsIn(strings.ReplaceAll(f[name], "copse_leader", "")), inSource), "the page lacks copse_leader")
}
