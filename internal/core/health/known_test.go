package health

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/internal/core/expr"
)

type knownExample struct {
	Want        State             `json:"want"`
	Annotations map[string]string `json:"annotations"`
	Spec        any               `json:"spec"`
	Status      any               `json:"status"`
}

func (e knownExample) object(t *testing.T, group, kind string) *unstructured.Unstructured {
	t.Helper()
	fields, err := yaml.Marshal(map[string]any{"kind": "Example", "metadata": map[string]any{"generation": 1}, "spec": e.Spec, "status": e.Status})
	object := &unstructured.Unstructured{}
	if err == nil {
		err = yaml.Unmarshal(fields, object)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range []string{"spec", "status"} {
		if object.Object[field] == nil {
			delete(object.Object, field)
		}
	}
	object.SetAnnotations(e.Annotations)
	instance := strings.NewReplacer("*", "example")
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: instance.Replace(group), Version: "v1", Kind: instance.Replace(kind)})
	return object
}

func TestKnownKinds(t *testing.T) {
	var entries []struct {
		knownKind
		Examples []knownExample `json:"examples"`
	}
	if err := yaml.UnmarshalStrict(knownYAML, &entries); err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		t.Run(strings.Join(entry.Groups, ",")+"/"+strings.Join(entry.Kinds, ","), func(t *testing.T) {
			for _, rule := range []string{entry.Static, entry.Failed, entry.InProgress, entry.Ready} {
				if err := expr.CheckRule(rule); rule != "" && err != nil {
					t.Errorf("%s: %v", rule, err)
				}
			}
			if (entry.Message != "") != (entry.Failed != "" || entry.InProgress != "") {
				t.Error("give a message if the entry has failed or inProgress, and only then")
			}
			isNeeded := false
			for _, group := range entry.Groups {
				for _, kind := range entry.Kinds {
					for _, example := range entry.Examples {
						object := example.object(t, group, kind)
						isNeeded = isNeeded || byConvention(object, Definition{HasStatus: true}).State != example.Want
						if got := Of(object, true); got.State != example.Want {
							t.Errorf("%s with %+v: got %s", kind, example, summarize(got))
						}
					}
				}
			}
			if !isNeeded {
				t.Error("the general rules judge all of its examples rightly; remove the entry, or add an example that needs it")
			}
		})
	}
}

func TestAnEntryThatCannotBeEvaluatedNeverSaysReady(t *testing.T) {
	connector := parseObject(t, withConditions(`apiVersion: kafka.strimzi.io/v1, kind: KafkaConnector, status: {conditions: [Ready=True], connectorStatus: {tasks: 3}}`))
	if got := Of(connector, true); got.State != Unknown {
		t.Errorf("got %s", summarize(got))
	}
}
