package webhook

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/core/accounting"
	"copse.dev/copse/internal/engine/quota"
)

var roots = []string{"acme", "free"}

func webhooksFor(needs ...quota.Need) []registrationv1.ValidatingWebhook {
	return quotaWebhooks(sets.New(needs...), roots, "copse-system", func(schema.GroupResource) string { return "v2" })
}

func TestPodsAreInterceptedOnlyInCoveredTrees(t *testing.T) {
	webhook := webhooksFor(quota.Need{Root: "acme", Resource: accounting.Pods, Strict: true})[0]
	if *webhook.FailurePolicy != registrationv1.Fail {
		t.Error("the webhook fails open")
	}
	selector, err := metav1.LabelSelectorAsSelector(webhook.NamespaceSelector)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		labels labels.Set
		want   bool
	}{
		"acme":         {labels.Set{"copse.dev/parent": "", "acme.tree.copse.dev/depth": "0"}, true},
		"just-joined":  {labels.Set{"copse.dev/parent": "acme"}, true},
		"uncovered":    {labels.Set{"copse.dev/parent": "free", "free.tree.copse.dev/depth": "1"}, false},
		"default":      {labels.Set{}, false},
		"kube-system":  {labels.Set{"copse.dev/parent": "acme"}, false},
		"copse-system": {labels.Set{"copse.dev/parent": "acme"}, false},
	} {
		c.labels["kubernetes.io/metadata.name"] = name
		if got := selector.Matches(c.labels); got != c.want {
			t.Errorf("%s is intercepted: got %t, want %t", name, got, c.want)
		}
	}
}

func TestNoQuotaNeedsNoWebhook(t *testing.T) {
	if got := webhooksFor(); len(got) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestEachTypeHasTheNarrowestRules(t *testing.T) {
	buckets, secrets := schema.GroupResource{Group: "example.com", Resource: "buckets"}, schema.GroupResource{Resource: "secrets"}
	var got []string
	for _, webhook := range webhooksFor(
		quota.Need{Root: "acme", Resource: secrets, Strict: true}, quota.Need{Root: "acme", Resource: secrets},
		quota.Need{Root: "free", Resource: buckets, Measured: true},
	) {
		for _, r := range webhook.Rules {
			got = append(got, fmt.Sprint(webhook.Name, " ", *webhook.FailurePolicy, r.Operations, r.APIVersions, r.Resources))
		}
	}
	if diff := cmp.Diff([]string{
		"secrets.quota.copse.dev Fail[CREATE] [*] [secrets]",
		"buckets.example.com.lenient-quota.copse.dev Ignore[CREATE] [v2] [buckets]",
		"buckets.example.com.lenient-quota.copse.dev Ignore[UPDATE] [*] [buckets/scale]",
		"buckets.example.com.lenient-quota-updates.copse.dev Ignore[UPDATE] [v2] [buckets]",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestStoredWebhooksTellWhatTheyCover(t *testing.T) {
	digests := sets.New[string]()
	for _, needs := range []sets.Set[quota.Need]{nil, sets.New(quota.Need{Root: "acme"}), sets.New(quota.Need{Root: "acme", Strict: true})} {
		got := digestIn([]registrationv1.ValidatingWebhook{probeWebhook(needs, "copse-system")})
		if got != digestOf(needs) || digests.Has(got) {
			t.Errorf("%v: got %s, want %s, and none of %v", needs, got, digestOf(needs), digests)
		}
		digests.Insert(got)
	}
}

func TestTypesThatAreReadComeAtTheVersionThatIsUnderstood(t *testing.T) {
	var got []string
	for _, webhook := range webhooksFor(
		quota.Need{Root: "acme", Resource: accounting.ResourceClaims, Strict: true}, quota.Need{Root: "acme", Resource: accounting.Pods, Strict: true, Measured: true},
	) {
		for _, r := range webhook.Rules {
			got = append(got, fmt.Sprint(r.Operations, r.APIVersions, r.Resources))
		}
	}
	if diff := cmp.Diff([]string{
		"[CREATE] [v2] [pods]", "[UPDATE] [v2] [pods/resize]", "[UPDATE] [*] [pods/scale]", "[UPDATE] [v2] [pods/ephemeralcontainers]", "[UPDATE] [v2] [pods]",
		"[CREATE] [v1] [resourceclaims]", "[UPDATE] [v1] [resourceclaims]",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
