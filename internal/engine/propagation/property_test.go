package propagation

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"pgregory.net/rapid"

	"copse.dev/copse/internal/cluster/forest"
	"copse.dev/copse/internal/cluster/view"
	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/copies"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/test/proptest"
)

var (
	allNamespaces = []string{"a", "b", "c", "d", "e"}
	allResources  = []schema.GroupResource{configMaps, copies.Roles, copies.RoleBindings}
	allNames      = []string{"x", "y"}
)

// world is a running engine, its host, and the model of both.
type world struct {
	*host
	model   model
	engine  *Engine
	configs cache.Indexer
	faults  []string // guarded by the host's mutex
}

func TestCopiesAgreeWithAModelThatStartsFromNothing(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld()
			// With few bytes, copies wait in line and narrowed ones are removed whole. The end must be the same.
			w.engine.pacer = newPacer(proptest.OneOf[int64](t, "allowance", DefaultAllowance, DefaultAllowance, 2000), w.engine.scheduler.hasActiveNeighbour)
			w.engine.pacer.all.Refill = time.Second
			ctx, stop := context.WithCancel(context.Background())
			defer synctest.Wait()
			defer stop()
			go work.Together(ctx, w.engine.Run, w.engine.write)
			settle := func() {
				time.Sleep(time.Minute) // of the bubble's clock: every retry has then been made
				synctest.Wait()
			}
			settle()
			for range 25 {
				// The edits of one round reach the engine while it is at work on the earlier ones.
				w.editConfig(t)
				for range rapid.IntRange(1, 3).Draw(t, "edits") {
					w.mu.Lock()
					edit := proptest.OneOf(t, "edit", w.editTree, w.editSource, w.editSource, w.editSource, w.drift)
					func() { defer w.mu.Unlock(); edit(t) }()
				}
				settle()
				w.compare(t)
			}
		})
	})
}

func newWorld() *world {
	w := &world{}
	w.host = &host{
		forest: forest.New("copse-system", func(change forest.Change) { w.engine.ForestChanged(change) }), namespaces: map[string]*corev1.Namespace{},
		objects: map[objectKey]*unstructured.Unstructured{}, sinks: map[schema.GroupResource]watches.Sink[*copies.Object]{},
	}
	w.model = model{
		parents: map[string]string{"a": "", "b": "a", "c": "b", "d": "c", "e": "a"}, colours: map[string]string{},
		own: map[objectKey]*unstructured.Unstructured{},
		config: v1alpha1.HierarchyConfigSpec{
			Resources: []v1alpha1.PropagatedResource{{Resource: "configmaps", Mode: v1alpha1.ModePropagate}}, InheritLabels: []string{"colour"},
		},
	}
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{}, &v1alpha1.HierarchyConfig{}, 0, cache.Indexers{})
	w.engine = New(Config{
		Forest: w.forest, Configs: watches.Stored[*v1alpha1.HierarchyConfig]{Informer: informer},
		Host: w.host, Namespaces: w.host, Events: &record.FakeRecorder{}, Views: view.NewStores(time.Now()).Hierarchy, Published: func(objects.Key) {},
	})
	w.engine.watch, w.configs, w.written = w.watch, informer.GetIndexer(), w.checkWrite
	for name, parent := range w.model.parents {
		w.putNamespace(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: parent}}})
	}
	w.applyConfig()
	return w
}

// reconcile makes one pass over a namespace, in an engine that is not running.
func (w *world) reconcile(ctx context.Context, namespace string) error {
	s := w.engine.scheduler
	for {
		t := s.begin(s.tiers[everything][len(tierLimits)-1], namespace)
		err := w.engine.reconcile(ctx, t)
		s.end(t, err)
		if !t.isCutShort {
			return err
		}
	}
}

func (w *world) applyConfig() {
	generation := time.Now().UnixNano()
	_ = w.configs.Update(&v1alpha1.HierarchyConfig{ObjectMeta: metav1.ObjectMeta{Name: "config", UID: "config", Generation: generation}, Spec: *w.model.config.DeepCopy()})
	w.forest.Configure(*w.model.config.DeepCopy())
	w.engine.configure()
}

func (w *world) editConfig(t *rapid.T) {
	config := &w.model.config
	switch proptest.OneOf(t, "config", "", "", "", "", "", "mode", "conflict", "overrides", "overrides", "inherit", "exclude objects", "exclude namespaces") {
	case "":
		return
	case "mode":
		config.Resources[0].Mode = proptest.OneOf(t, "mode", v1alpha1.ModePropagate, v1alpha1.ModeAllowPropagate, v1alpha1.ModeRemove, v1alpha1.ModeIgnore)
	case "conflict":
		config.Resources[0].OnConflict = proptest.OneOf(t, "conflict", v1alpha1.ConflictReport, v1alpha1.ConflictOverwrite)
	case "overrides":
		config.Resources[0].Overrides = nil
		for _, subtree := range rapid.SliceOfNDistinct(rapid.SampledFrom(allNamespaces), 0, 2, rapid.ID).Draw(t, "subtrees") {
			config.Resources[0].Overrides = append(config.Resources[0].Overrides, v1alpha1.PropagationOverride{
				Subtree:    subtree,
				Mode:       proptest.OneOf(t, "mode", v1alpha1.ModePropagate, v1alpha1.ModeAllowPropagate, v1alpha1.ModeRemove, v1alpha1.ModeIgnore, ""),
				OnConflict: proptest.OneOf(t, "conflict", "", v1alpha1.ConflictReport, v1alpha1.ConflictOverwrite),
			})
		}
	case "inherit":
		config.InheritLabels = proptest.OneOf(t, "inherit", nil, []string{"col*"}, []string{"*"})
	case "exclude objects":
		config.ExcludeObjects = proptest.OneOf(t, "objects", nil, []metav1.LabelSelector{{MatchLabels: map[string]string{"local": "yes"}}})
	case "exclude namespaces":
		config.ExcludeNamespaces = proptest.OneOf(t, "namespaces", nil, []string{"e"})
	}
	w.applyConfig()
}

func (w *world) editTree(t *rapid.T) {
	name := proptest.OneOf(t, "namespace", allNamespaces...)
	namespace := w.namespaces[name].DeepCopy()
	if value := proptest.OneOf(t, "tree edit", "red", "blue", "leave", "", "a", "a", "b", "c", "e"); value == "leave" {
		delete(namespace.Labels, v1alpha1.ParentLabel)
		delete(w.model.parents, name)
	} else if len(value) < 2 {
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, v1alpha1.ParentLabel, value)
		w.model.parents[name] = value
	} else if namespace.Annotations == nil { // the guard refuses an edit of an inherited label
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, "colour", value)
		w.model.colours[name] = value
	}
	w.putNamespace(namespace)
}

func drawKey(t *rapid.T) objectKey {
	return objectKey{proptest.OneOf(t, "type", allResources...), objects.Key{
		Namespace: proptest.OneOf(t, "namespace", "a", "a", "b", "b", "c", "d", "e"), Name: proptest.OneOf(t, "name", allNames...),
	}}
}

func (w *world) editSource(t *rapid.T) {
	key := drawKey(t)
	if w.objects[key] != nil && w.model.own[key] == nil {
		return // the guard refuses an edit of a copy
	}
	delete(w.model.own, key)
	if rapid.IntRange(0, 4).Draw(t, "keep") == 0 {
		w.put(key, nil)
		return
	}
	source := &unstructured.Unstructured{Object: map[string]any{"kind": "Any", "body": proptest.OneOf(t, "body", template, "one", "two")}}
	exception := exceptions[max(0, rapid.IntRange(-8, len(exceptions)-1).Draw(t, "exception"))]
	source.SetName(key.Name)
	source.SetAnnotations(map[string]string{exception.key: exception.value})
	if key.resource == configMaps && proptest.OneOf(t, "substitute", true, false) || rapid.IntRange(0, 15).Draw(t, "substitute any") == 15 {
		objects.Annotate(source, v1alpha1.SubstituteAnnotation, "true")
	}
	source.SetLabels(map[string]string{"local": proptest.OneOf(t, "local", "no", "no", "yes")})
	source.SetFinalizers(proptest.OneOf(t, "finalizers", nil, nil, []string{"example.com/hold"}))
	if copies.IsAccess(key.resource) {
		source.Object["rules"] = []any{map[string]any{"name": source.Object["body"]}}
	}
	if key.resource == copies.RoleBindings {
		source.Object["roleRef"] = proptest.OneOf(t, "roleRef",
			map[string]any{"kind": "Role", "name": "x"}, map[string]any{"kind": "Role", "name": "y"}, map[string]any{"kind": "ClusterRole", "name": "view"})
	}
	w.model.own[key] = source
	w.put(key, source)
}

// drift is a cluster admin's edit or delete of a copy.
func (w *world) drift(t *rapid.T) {
	key, isDelete := drawKey(t), rapid.Bool().Draw(t, "delete")
	if w.objects[key] == nil || w.model.own[key] != nil {
		return
	}
	edited := w.objects[key].DeepCopy()
	edited.Object["body"] = "drift"
	if isDelete {
		edited = nil
	}
	w.put(key, edited)
}

// checkWrite holds at every write, not only at the end.
func (w *world) checkWrite(key objectKey, before, after *unstructured.Unstructured) {
	if w.model.own[key] != nil {
		// The source may have moved since this write was planned. The plan's own property test says which override decides.
		mayOverwrite := w.model.anywhere(func(_ v1alpha1.PropagationMode, onConflict v1alpha1.ConflictPolicy) bool {
			return onConflict == v1alpha1.ConflictOverwrite
		})
		if after == nil || key.resource != configMaps || !mayOverwrite {
			w.faults = append(w.faults, fmt.Sprintf("wrote %v, which is not a copy", key))
		}
		delete(w.model.own, key)
	}
	if key.resource != copies.Roles || before == nil || after == nil || fromOf(before) == fromOf(after) {
		return
	}
	for _, name := range allNames {
		binding := w.objects[objectKey{copies.RoleBindings, objects.Key{Namespace: key.Namespace, Name: name}}]
		if binding != nil && fromOf(binding) != "" && text(binding.Object, "roleRef", "name") == key.Name {
			w.faults = append(w.faults, fmt.Sprintf("swapped %v under the copied binding %s", key, name))
		}
	}
}

func fromOf(item *unstructured.Unstructured) string {
	return item.GetLabels()[v1alpha1.InheritedFromLabel]
}

func (w *world) compare(t *rapid.T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.faults) > 0 {
		t.Fatal(w.faults)
	}
	w.compareCounts(t)
	for _, namespace := range allNamespaces {
		_, inTree, isWhole := w.model.path(namespace)
		effective, hasView := w.engine.Views.Get(objects.Key{Namespace: namespace, Name: namespace})
		if hasView != inTree || hasView && conditions.VerdictOf(effective.Status.Progress).Condition == v1alpha1.ConditionReconciling {
			t.Fatalf("%s has the view %+v", namespace, effective)
		}
		if !isWhole {
			continue
		}
		if got, want := w.namespaces[namespace].Labels, w.model.labels(namespace); !maps.Equal(got, want) {
			t.Fatalf("%s has the labels %v, want %v", namespace, got, want)
		}
		isWatched := w.model.anywhere(func(mode v1alpha1.PropagationMode, _ v1alpha1.ConflictPolicy) bool {
			return mode != v1alpha1.ModeIgnore
		})
		held := 0
		for _, resource := range allResources {
			if resource != configMaps || isWatched {
				held += w.compareType(t, resource, namespace)
			}
		}
		if hasView && len(effective.Status.Inherited) != held {
			t.Fatalf("the view of %s lists %v, want %d copies", namespace, effective.Status.Inherited, held)
		}
		if hasView {
			w.compareModes(t, namespace, effective.Status)
		}
	}
}

// compareModes checks the modes that a view gives for its namespace and each ancestor.
func (w *world) compareModes(t *rapid.T, namespace string, view v1alpha1.EffectiveHierarchyConfigStatus) {
	path, _, _ := w.model.path(namespace)
	for _, home := range path {
		want, _ := w.model.policy(configMaps, home)
		if got := copies.ModeFrom(view, configMaps, home); got != want {
			t.Fatalf("the view of %s gives the mode %s for %s, want %s", namespace, got, home, want)
		}
	}
}

// compareCounts checks the running totals against a count from nothing.
func (w *world) compareCounts(t *rapid.T) {
	totals := w.engine.recount()
	names := w.forest.TreeNames()
	byType, _ := w.engine.objectsIn(names)
	for _, h := range byType {
		got := totals[h.Resource]
		for i, level := range h.Levels {
			got.SourceObjects -= copies.CountOf(h.In(names[i]), level).SourceObjects
			got.PropagatedObjects -= copies.CountOf(h, level).PropagatedObjects
		}
		if got.SourceObjects != 0 || got.PropagatedObjects != 0 {
			t.Fatalf("the totals of %s are off by %+v", h.Resource, got)
		}
	}
}

func (w *world) compareType(t *rapid.T, resource schema.GroupResource, namespace string) (copies int) {
	describe := func(item *unstructured.Unstructured, from string, body any) string {
		return fmt.Sprint(from, " ", body, " ", item.Object["roleRef"], " ", item.GetLabels()["local"])
	}
	for _, name := range allNames {
		var got, want string
		source := w.model.sourceOf(resource, namespace, name)
		if held := w.objects[objectKey{resource, objects.Key{Namespace: namespace, Name: name}}]; held != nil && fromOf(held) != "" {
			got = describe(held, fromOf(held), held.Object["body"])
			copies++
			if w.model.mayStay(resource, namespace, fromOf(held), source) {
				continue
			}
		}
		if source != nil {
			want = describe(source, source.GetNamespace(), w.model.bodyIn(namespace, source))
		}
		if got != want {
			t.Fatalf("the copy of %s %s in %s is %q, want %q", resource, name, namespace, got, want)
		}
	}
	return copies
}
