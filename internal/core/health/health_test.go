package health

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestOf(t *testing.T) {
	const (
		job    = `apiVersion: batch/v1, kind: Job, `
		pod    = `apiVersion: v1, kind: Pod, metadata: {creationTimestamp: "2020-01-01T00:00:00Z"}, `
		bucket = `apiVersion: example.com/v1, kind: Bucket, `
	)
	for name, c := range map[string]struct {
		object    string
		hasStatus bool
		want      State
	}{
		"a type without status":        {`apiVersion: v1, kind: ConfigMap`, false, Ready},
		"a running Job":                {job + `status: {startTime: "2020-01-01T00:00:00Z", active: 1}`, true, InProgress},
		"a complete Job":               {job + `status: {conditions: [{type: Complete, status: "True"}]}`, true, Ready},
		"a failed Job":                 {job + `status: {conditions: [{type: Failed, status: "True"}]}`, true, Failed},
		"a ready Pod":                  {pod + `status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`, true, Ready},
		"a succeeded Pod":              {pod + `status: {phase: Succeeded}`, true, Ready},
		"a failed Pod":                 {pod + `status: {phase: Failed}`, true, Failed},
		"an unschedulable Pod":         {pod + `status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}`, true, InProgress},
		"no status yet":                {bucket + `spec: {}`, true, InProgress},
		"an empty status":              {bucket + `status: {}`, true, InProgress},
		"an older condition":           {bucket + `metadata: {generation: 2}, status: {conditions: [{type: Ready, status: "True", observedGeneration: 1}]}`, true, InProgress},
		"only the condition is old":    {bucket + `metadata: {generation: 2}, status: {observedGeneration: 2, conditions: [{type: Ready, status: "True", observedGeneration: 1}]}`, true, InProgress},
		"OnDelete, no pod ready":       {`apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 3, updateStrategy: {type: OnDelete}}, status: {replicas: 3}`, true, InProgress},
		"a ready controller":           {`apiVersion: v1, kind: ReplicationController, spec: {replicas: 2}, status: {readyReplicas: 2}`, true, Ready},
		"a controller with one of two": {`apiVersion: v1, kind: ReplicationController, spec: {replicas: 2}, status: {readyReplicas: 1}`, true, InProgress},
		"failed in the past":           {bucket + `metadata: {generation: 2}, status: {conditions: [{type: Stalled, status: "True", observedGeneration: 1}]}`, true, InProgress},
		"a CronJob yet to run":         {`apiVersion: batch/v1, kind: CronJob, status: {}`, true, Ready},
		"no status ever":               {bucket + `spec: {}`, false, Ready},
		"an older generation":          {bucket + `metadata: {generation: 2}, status: {observedGeneration: 1}`, true, InProgress},
		"stalled":                      {bucket + `status: {conditions: [{type: Stalled, status: "True"}]}`, true, Failed},
		"terminating, no status":       {bucket + `metadata: {deletionTimestamp: "2020-01-01T00:00:00Z"}`, true, Terminating},
		"a malformed status":           {bucket + `status: {conditions: 3}`, true, Unknown},
	} {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{"+c.object+"}"), object); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := Of(object, c.hasStatus); got.State != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
