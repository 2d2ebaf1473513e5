package e2e

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/lifecycle"
	"copse.dev/copse/test/extension"
)

func (a *actor) lifecycle(options lifecycle.Options) *lifecycle.Client {
	return lifecycle.New(a.dynamic, discovery.NewDiscoveryClientForConfigOrDie(a.config), options)
}

// gate holds a controller until a wait has said that it is still waiting, which a wait that is fooled never does.
type gate struct {
	open func()
	done chan struct{}
}

func newGate(t *testing.T) gate {
	g := gate{done: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.done) })
	t.Cleanup(g.open)
	return g
}

func (g gate) hold(context.Context) { <-g.done }

func (g gate) opensAt(words string) lifecycle.Options {
	return lifecycle.Options{Progress: func(_ *unstructured.Unstructured, message string) {
		if strings.Contains(message, words) {
			g.open()
		}
	}}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func TestWaitNeverAcceptsAnEarlierResult(t *testing.T) {
	t.Parallel()
	controller, namespace := succeeds(sourceController())(t), admin.root(t)
	tenant := admin.tenant(t, "admin", namespace)

	for name, skew := range map[string]time.Duration{"same-second": 0, "clock-ahead": time.Hour, "clock-behind": -time.Hour} {
		t.Run(name, func(t *testing.T) {
			held := newGate(t)
			controller.Behave(namespace, name, extension.Behaviour{Skew: skew, Taken: held.hold})
			client := tenant.lifecycle(held.opensAt("has not reported on it"))
			requested := succeeds(client.Reconcile(bounded(t), tenant.pretend(t, namespace, name)))(t)
			check(t, equal(lastOperationOf(succeeds(client.Wait(bounded(t), requested, nil))(t)), "Reconcile Succeeded: success 2"))
		})
	}

	for name, skew := range map[string]time.Duration{"apart-same-second": 0, "apart-clock-ahead": time.Hour} {
		t.Run(name, func(t *testing.T) {
			held, taken := newGate(t), newGate(t)
			controller.Behave(namespace, name, extension.Behaviour{Skew: skew, Taken: func(ctx context.Context) { taken.open(); held.hold(ctx) }})
			client, object := tenant.lifecycle(held.opensAt("has not answered")), tenant.pretend(t, namespace, name)
			succeeds(client.Reconcile(bounded(t), object))(t)
			taken.hold(t.Context())
			result := succeeds(client.Wait(bounded(t), objects.Ref(object.GroupVersionKind(), namespace, name), nil))(t)
			check(t, equal(lastOperationOf(result), "Reconcile Succeeded: success 2"))
		})
	}

	t.Run("one that was under way", func(t *testing.T) {
		object, working, finishing, held := tenant.pretend(t, namespace, "busy"), newGate(t), newGate(t), newGate(t)
		controller.Behave(namespace, "busy", extension.Behaviour{Work: func(ctx context.Context, _ string) error { working.open(); finishing.hold(ctx); return nil }})
		client := tenant.lifecycle(held.opensAt("has not reported on it"))
		first := succeeds(client.Reconcile(bounded(t), object))(t)
		working.hold(t.Context())
		controller.Behave(namespace, "busy", extension.Behaviour{Taken: held.hold})
		second := succeeds(client.Reconcile(bounded(t), object))(t)
		finishing.open()
		check(t, equal(lastOperationOf(succeeds(client.Wait(bounded(t), second, nil))(t)), "Reconcile Succeeded: success 3"))
		check(t, failsWith(errorOf(client.Wait(bounded(t), first, nil)), func(error) bool { return true }, "was replaced by"))
	})
}

func TestWaitRidesOutWhatPasses(t *testing.T) {
	t.Parallel()
	controller, namespace := succeeds(sourceController())(t), admin.root(t)
	tenant := admin.tenant(t, "admin", namespace)
	object := tenant.pretend(t, namespace, "flaky")

	var hasRecovered atomic.Bool
	controller.Behave(namespace, "flaky", extension.Behaviour{Work: func(context.Context, string) error {
		if hasRecovered.Load() {
			return nil
		}
		return errors.New("a hiccup")
	}})
	client := tenant.lifecycle(lifecycle.Options{SevereThreshold: patience, Progress: func(_ *unstructured.Unstructured, message string) {
		if strings.Contains(message, "a hiccup") {
			hasRecovered.Store(true)
		}
	}})
	hooks := 0
	result := succeeds(client.Wait(bounded(t), succeeds(client.Reconcile(bounded(t), object))(t), func(context.Context, *unstructured.Unstructured) error {
		hooks++
		if hooks == 1 {
			return errors.New("not yet")
		}
		return nil
	}))(t)
	check(t, errors.Join(equal(lastOperationOf(result), "Reconcile Succeeded: success 2"), equal(hooks, 2)))

	absent := newGate(t)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		_, err := tenant.lifecycle(absent.opensAt("does not exist")).Wait(bounded(t), objects.Ref(object.GroupVersionKind(), namespace, "late"), nil)
		expect(t, err)
		absent.open()
	})
	absent.hold(t.Context())
	tenant.pretend(t, namespace, "late")
}

func TestExtCommands(t *testing.T) {
	t.Parallel()
	controller, namespace := succeeds(sourceController())(t), admin.root(t)
	tenant, kind := admin.tenant(t, "admin", namespace), "extensions."+protocolGroup()
	ext := func(args ...string) []string { return append([]string{"ext", "-n", namespace}, args...) }
	for _, name := range []string{"fine", "broken", "silent", "stuck", "leaving"} {
		tenant.pretend(t, namespace, name)
	}
	tenant.kubectl(t, "label", "-n", namespace, kind, "fine", "broken", "silent", "batch=one")
	controller.Behave(namespace, "broken", failing("Reconcile", "out of \x1b[2Jaddresses"))
	controller.Behave(namespace, "stuck", failing("Delete", "still in use"))

	t.Run("a dry run changes nothing", func(t *testing.T) {
		expect(t, contains(tenant.plugin(t, ext("delete", kind, "-l", "batch=one", "--dry-run")...), "fine is selected for delete (dry run)", "silent is selected"))
		expect(t, contains(tenant.pluginFails(t, ext("migrate", kind+"/typo", "--dry-run")...), "not found"))
		expect(t, equal(tenant.kubectl(t, "get", kind, "-n", namespace, "-o=jsonpath={.items[*].metadata.deletionTimestamp}"), ""))
	})

	t.Run("a lasting error ends the wait", func(t *testing.T) {
		output := tenant.pluginFails(t, ext("reconcile", kind+"/broken", "--severe-threshold=500ms", "--timeout=0")...)
		expect(t, contains(output, `broken: failed for 500ms: out of \x1b[2Jaddresses (ERR_INFRA_QUOTA_EXCEEDED)`))
		expect(t, equal(strings.Contains(output, "\x1b"), false))

		client := tenant.lifecycle(lifecycle.Options{SevereThreshold: 100 * time.Millisecond})
		broken := succeeds(tenant.pretended(namespace).Get(t.Context(), "broken", get))(t)
		_, err := client.Wait(bounded(t), broken, nil)
		failure, _ := errors.AsType[*lifecycle.WaitError](err)
		check(t, failsWith(err, func(err error) bool { return errors.Is(err, lifecycle.ErrFailed) }))
		expect(t, errors.Join(equal(failure.Description, "out of \x1b[2Jaddresses"), equal(failure.Codes, []string{"ERR_INFRA_QUOTA_EXCEEDED"})))
	})

	t.Run("one failure hides no other result", func(t *testing.T) {
		controller.Behave(namespace, "silent", failing("Reconcile", "no answer from the region"))
		output := tenant.pluginFails(t, ext("reconcile", kind, "-l", "batch=one", "--severe-threshold=500ms")...)
		expect(t, contains(output, "fine reconciled", "2 of 3 objects failed", "broken: failed for 500ms: out of", "silent: failed for 500ms: no answer"))
		expect(t, contains(tenant.plugin(t, ext("wait", kind, "fine")...), "fine is ready"))
	})

	t.Run("a program gets each object's result", func(t *testing.T) {
		type outcome struct {
			Kind, Namespace, Name string
			Succeeded             bool
			Codes                 []string
		}
		stdout, _, err := tenant.tryPlugin(t, "", ext("reconcile", kind, "-l", "batch=one", "--severe-threshold=500ms", "-o", "json")...)
		expect(t, failsWith(err, func(error) bool { return true }, "2 of 3 objects failed"))
		codes := []string{"ERR_INFRA_QUOTA_EXCEEDED"}
		expect(t, equal(decoded[struct{ Objects []outcome }](t, stdout).Objects, []outcome{
			{"Extension", namespace, "broken", false, codes}, {"Extension", namespace, "fine", true, nil}, {"Extension", namespace, "silent", false, codes},
		}))
		expect(t, contains(tenant.plugin(t, ext("wait", kind+"/fine", "-o", "yaml")...), "message: is ready\n"))
		expect(t, equal(tenant.plugin(t, ext("delete", kind, "-l", "batch=none", "--dry-run", "-o", "yaml")...), "dryRun: true\nobjects: []\n"))
	})

	t.Run("a stuck delete reports its last error", func(t *testing.T) {
		expect(t, contains(tenant.pluginFails(t, ext("delete", kind+"/stuck", "--severe-threshold=500ms")...), "failed for 500ms: still in use (ERR_INFRA_QUOTA_EXCEEDED)"))

		ctx, stop := context.WithCancel(bounded(t))
		defer stop()
		client := tenant.lifecycle(lifecycle.Options{SevereThreshold: time.Hour, Progress: func(*unstructured.Unstructured, string) { stop() }})
		err := client.Delete(ctx, succeeds(tenant.pretended(namespace).Get(t.Context(), "stuck", get))(t))
		expect(t, failsWith(err, func(err error) bool { return errors.Is(err, context.Canceled) }, "still in use (ERR_INFRA_QUOTA_EXCEEDED)"))

		controller.Behave(namespace, "stuck", extension.Behaviour{})
		for range 2 {
			expect(t, contains(tenant.plugin(t, ext("delete", kind+"/stuck")...), "stuck is gone"))
		}
		expect(t, equal(pretendCloud.History(namespace+"/stuck"), []string{"created by source", "deleted by source"}))
	})

	t.Run("a migrated object leaves its resource behind", func(t *testing.T) {
		eventually(t, func() error {
			return failsWith(tenant.pretended(namespace).Delete(t.Context(), "leaving", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}), apierrors.IsInvalid, "not confirmed")
		})
		expect(t, contains(tenant.plugin(t, ext("migrate", kind+"/leaving")...), "leaving migrated"))
		expect(t, contains(tenant.pluginFails(t, ext("reconcile", kind+"/leaving")...), "has been migrated"))
		tenant.plugin(t, ext("delete", kind+"/leaving")...)
		tenant.plugin(t, ext("migrate", kind+"/leaving")...)
		expect(t, equal(pretendCloud.History(namespace+"/leaving"), []string{"created by source", "released by source"}))
	})

	t.Run("plain objects", func(t *testing.T) {
		tenant.kubectl(t, "create", "configmap", "plain", "-n", namespace)
		tenant.kubectl(t, "create", "deployment", "web", "--image=web", "-n", namespace)
		expect(t, contains(tenant.plugin(t, ext("reconcile", "cm/plain")...), "is ready; it does not follow"))
		expect(t, contains(tenant.plugin(t, ext("migrate", "cm/plain")...), "no request was made"))
		expect(t, equal(succeeds(tenant.kube.CoreV1().ConfigMaps(namespace).Get(t.Context(), "plain", get))(t).Annotations, nil))
		expect(t, contains(tenant.pluginFails(t, ext("wait", "deploy/web", "--timeout=2s")...), "error: Deployment "+namespace+"/web: "))
		expect(t, contains(tenant.plugin(t, ext("delete", "cm/plain")...), "is gone"))
	})

	t.Run("bad input", func(t *testing.T) {
		for want, args := range map[string][]string{
			"give TYPE/NAME, -l or --all": {"delete", kind},
			"cannot be given together":    {"wait", kind + "/fine", "-l", "a=b"},
			"--selector: ":                {"wait", kind, "-l", "a in"},
			"no Extension was selected":   {"wait", kind, "-l", "batch=none"},
			`has no type "nonsense"`:      {"wait", "nonsense/x"},
			"must be positive":            {"wait", kind, "--severe-threshold=0"},
		} {
			expect(t, contains(tenant.pluginFails(t, ext(args...)...), want))
		}
		expect(t, contains(admin.as("stranger").pluginFails(t, ext("wait", kind+"/fine", "--timeout=0")...), "forbidden"))
	})
}
