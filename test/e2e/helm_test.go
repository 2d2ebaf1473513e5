package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	sigsyaml "sigs.k8s.io/yaml"
)

func deployPath(parts ...string) string {
	return filepath.Join(admin.cluster.Root, "artifacts", "deploy", filepath.Join(parts...))
}

func haValues() string { return "--values=" + deployPath("chart", "values-ha.yaml") }

// helmCommand is the Helm that make names, with none of the user's own settings.
func (a *actor) helmCommand(t *testing.T, args ...string) *exec.Cmd {
	helm := strings.Fields(cmp.Or(os.Getenv("HELM"), "helm"))
	if user := a.config.Impersonate.UserName; user != "" {
		helm = append(helm, "--kube-as-user", user)
	}
	command := exec.CommandContext(t.Context(), helm[0], append(helm[1:], args...)...)
	command.Env = slices.DeleteFunc(a.cluster.Kubectl(t.Context()).Env, func(variable string) bool { return strings.HasPrefix(variable, "HELM_") })
	for _, home := range []string{"CACHE", "CONFIG", "DATA"} {
		command.Env = append(command.Env, "HELM_"+home+"_HOME="+filepath.Join(a.cluster.Dir, "helm"))
	}
	return command
}

// tryHelm takes values on stdin.
func (a *actor) tryHelm(t *testing.T, stdin string, args ...string) (string, error) {
	command := a.helmCommand(t, args...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(stdin), &stderr
	output, err := command.Output()
	if errors.Is(err, exec.ErrNotFound) {
		t.Fatalf("%v; run make test-e2e, or set HELM to an installed Helm", err)
	} else if err != nil {
		err = fmt.Errorf("helm %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// tryChart runs install, upgrade or template on the chart.
func (a *actor) tryChart(t *testing.T, verb, namespace, values string, flags ...string) (string, error) {
	return a.tryHelm(t, values, slices.Concat([]string{verb, "copse", deployPath("chart"), "--namespace", namespace}, flags, []string{"--values=-"})...)
}

// concatenated joins the files that a glob matches.
func concatenated(t *testing.T, glob string) string {
	t.Helper()
	var text []byte
	for _, file := range succeeds(filepath.Glob(glob))(t) {
		text = append(text, succeeds(os.ReadFile(file))(t)...)
	}
	return string(text)
}

// manifestsOf decodes the objects of one kind, and fails on a field that the type lacks.
func manifestsOf[T any](t *testing.T, manifests, kind string) (objects []T) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		var header metav1.TypeMeta
		check(t, errors.Join(err, sigsyaml.Unmarshal(document, &header)))
		if header.Kind == kind {
			var object T
			check(t, sigsyaml.UnmarshalStrict(document, &object))
			objects = append(objects, object)
		}
	}
}
