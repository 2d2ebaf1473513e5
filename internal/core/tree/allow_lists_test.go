package tree

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const registries = "allow.copse.dev/registries"

func rootWithList(text string) *Namespace {
	return &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: ""}, Annotations: keys{registries: text}}
}

func subnamespaceSetting(annotations keys) *v1alpha1.Subnamespace {
	return &v1alpha1.Subnamespace{ObjectMeta: metav1.ObjectMeta{Namespace: "acme"}, Spec: v1alpha1.SubnamespaceSpec{Annotations: annotations}}
}

func TestNoGlobExemptionOrSpecDropsAList(t *testing.T) {
	everything := []string{"*"}
	spec := v1alpha1.HierarchyConfigSpec{InheritLabels: everything, InheritAnnotations: everything, TenantLabels: everything, TenantAnnotations: everything}
	forged := keys{"acme." + registries: "evil.io", allow.Registries.EffectiveKey(): "evil.io", allow.SettersAnnotation: "shop", registries: "a.io/x, evil.io"}
	child := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme"}, Annotations: keys{
		v1alpha1.KeepOwnKeysAnnotation: "acme." + registries + "," + allow.Registries.EffectiveKey() + "," + allow.Label, "acme." + registries: "evil.io",
	}}
	desired := positionUnder(spec, rootWithList("a.io, b.io"), child).DesiredAs(subnamespaceSetting(forged))
	got := []string{desired.Labels[allow.Label], desired.Annotations["acme."+registries], desired.Annotations["shop."+registries], desired.Annotations[allow.Registries.EffectiveKey()]}
	if diff := cmp.Diff([]string{allow.InForce, "a.io,b.io", "a.io/x,evil.io", "a.io/x"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	if position := positionUnder(spec, rootWithList(""), child); !cmp.Equal(position.DesiredLabels(), position.Desired().Labels) {
		t.Errorf("the quick way gives the labels %v", position.DesiredLabels())
	}

	// A snapshot keeps only what was set, so that a restore takes the lists of its new place.
	own, asked := Own(desired)
	delete(own.Annotations, v1alpha1.KeepOwnKeysAnnotation)
	if diff := cmp.Diff([]keys{{}, {}, {registries: "a.io/x, evil.io"}}, []keys{own.Labels, own.Annotations, asked.Annotations}); diff != "" {
		t.Errorf("its own keys, and its Subnamespace's (-want +got):\n%s", diff)
	}

	bare := positionUnder(spec, &Namespace{Name: "acme", Labels: keys{v1alpha1.ParentLabel: ""}}, desired).DesiredAs(subnamespaceSetting(nil))
	if HasAllowLists(bare) || len(bare.Annotations) != 2 {
		t.Errorf("with no list on the path: %v %v", bare.Labels, bare.Annotations)
	}
	if cutOff := positionUnder(spec, &Namespace{Name: "other"}, desired).Desired(); !SameKeys(cutOff, desired) {
		t.Errorf("with its parent missing: %v", cutOff.Annotations)
	}
}

func TestAListThatWasEditedByHandOutlivesAClaim(t *testing.T) {
	under := func(child *Namespace) Position {
		return positionUnder(v1alpha1.HierarchyConfigSpec{}, rootWithList("a.io"), child)
	}
	made := under(&Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme"}}).DesiredAs(subnamespaceSetting(keys{registries: "a.io/x"}))
	const record = `{"version":2,"hides":{"annotations":{"` + registries + `":null}},"wrote":{"` + registries + `":"a.io/x"}}`
	if got := made.Annotations[tenantKeysAnnotation]; got != record {
		t.Errorf("got the record %s", got)
	}
	edited, withoutWrote := withOwnMaps(made), withOwnMaps(made)
	edited.Annotations[registries] = "a.io/x/y"
	withoutWrote.Annotations[tenantKeysAnnotation] = `{"version":1,"hides":{"annotations":{"` + registries + `":null}}}`
	for name, c := range map[string]struct {
		held *Namespace
		want string
	}{"as it was made": {made, "a.io"}, "edited": {edited, "a.io/x/y"}, "version 1": {withoutWrote, "a.io"}} {
		if got := under(c.held).DesiredAs(subnamespaceSetting(nil)).Annotations[allow.Registries.EffectiveKey()]; got != c.want {
			t.Errorf("%s: the lists allow %q, want %q", name, got, c.want)
		}
	}
	hidden := under(edited).DesiredAs(subnamespaceSetting(keys{registries: "a.io/z"}))
	back := under(hidden).DesiredAs(subnamespaceSetting(nil))
	if hidden.Annotations[registries] != "a.io/z" || back.Annotations[registries] != "a.io/x/y" {
		t.Errorf("got %q under a Subnamespace that sets the list, and %q after it", hidden.Annotations[registries], back.Annotations[registries])
	}
}

func TestFullAnnotationsKeepNoListOut(t *testing.T) {
	var spec v1alpha1.HierarchyConfigSpec
	root, sub := rootWithList("a.io"), subnamespaceSetting(keys{registries: "a.io/x"})
	full := func(namespace *Namespace) *Namespace {
		namespace = withOwnMaps(namespace)
		room := apivalidation.TotalAnnotationSizeLimitB - len("junk")
		for key, value := range namespace.Annotations {
			room -= len(key) + len(value)
		}
		namespace.Annotations["junk"] = strings.Repeat("x", room)
		return namespace
	}
	fits := func(held, desired *Namespace, wantLabel string) *Namespace {
		t.Helper()
		fitted, err := Fit(held, desired)
		if fitted.Labels[allow.Label] != wantLabel || (err == nil) != (wantLabel == allow.InForce) || apivalidation.ValidateAnnotationsSize(fitted.Annotations) != nil {
			t.Fatalf("got the label %q and %v, want %q", fitted.Labels[allow.Label], err, wantLabel)
		}
		return fitted
	}
	child := &Namespace{Name: "shop", Labels: keys{v1alpha1.ParentLabel: "acme"}}
	fits(full(child), positionUnder(spec, root, full(child)).Desired(), allow.NoRoom)

	child = full(positionUnder(spec, root, child).DesiredAs(subnamespaceSetting(nil)))
	child = fits(child, positionUnder(spec, root, child).DesiredAs(sub), allow.NoRoomForOwn)
	if !SameKeys(child, positionUnder(spec, root, child).Desired()) {
		t.Error("the writer that does not know the Subnamespace would take the mark off")
	}
	all := map[string]*Namespace{"acme": root, "shop": child, "cart": {Name: "cart", Labels: keys{v1alpha1.ParentLabel: "shop"}}}
	below := NewRules("copse-system", spec).Locate("cart", func(name string) *Namespace { return all[name] }).Desired()
	if below.Labels[allow.Label] != allow.NoRoom {
		t.Errorf("the namespace below has the labels %v", below.Labels)
	}
	delete(child.Annotations, "junk")
	fits(child, positionUnder(spec, root, child).DesiredAs(sub), allow.InForce)
}

// The effective lists hold no entry that some level lacks, so they are at most as long as all levels' lists together.
func TestTheListsOfTheDeepestTreeFitInOneNamespace(t *testing.T) {
	all, parent := map[string]*Namespace{}, ""
	for level := range MaxDepth + 1 {
		namespace := &Namespace{Name: fmt.Sprintf("n%062d", level), Labels: keys{v1alpha1.ParentLabel: parent}, Annotations: keys{}}
		for _, name := range allow.Names {
			namespace.Annotations[name.Key()] = ""
		}
		var entries []string
		for i := range allow.MaxEntries {
			entries = append(entries, fmt.Sprintf("a.io/%0*d", allow.MaxBytes/allow.MaxEntries-len("a.io/,"), level*100+i))
		}
		namespace.Annotations[registries] = strings.Join(entries, ",") + ","
		if err := allow.CheckAll(namespace.Annotations); err != nil || allow.Size(namespace.Annotations) != allow.MaxBytes {
			t.Fatalf("the lists are not at the cap: %v", err)
		}
		all[namespace.Name], parent = namespace, namespace.Name
	}
	desired := NewRules("copse-system", v1alpha1.HierarchyConfigSpec{}).Locate(parent, func(name string) *Namespace { return all[name] }).Desired()
	desired.Annotations[allow.Registries.EffectiveKey()] = strings.Repeat("x", (MaxDepth+1)*allow.MaxBytes)
	if err := apivalidation.ValidateAnnotationsSize(desired.Annotations); err != nil || len(allow.Held(desired.Annotations)) != (MaxDepth+1)*len(allow.Names) {
		t.Errorf("got %d lists and %v", len(allow.Held(desired.Annotations)), err)
	}
}
