package accounting

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestPodUsage(t *testing.T) {
	const oneCPU = `{name: app, resources: {requests: {cpu: 1}}}`
	running := func(cpu string) string {
		return `{count/pods: 1, pods: 1, cpu: ` + cpu + `, requests.cpu: ` + cpu + `}`
	}
	checkUsage[corev1.Pod](t, Pods, map[string]costs{
		"states nothing": {`spec: {containers: [{name: app}]}`, `{count/pods: 1, pods: 1}`},
		"every name": {
			`spec: {containers: [{resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 2, memory: 2Gi}}}]}`,
			`{count/pods: 1, pods: 1, cpu: 1, requests.cpu: 1, limits.cpu: 2, memory: 1Gi, requests.memory: 1Gi, limits.memory: 2Gi}`,
		},
		"containers add up":       {`spec: {containers: [` + oneCPU + `, {resources: {requests: {cpu: 500m}}}]}`, running("1500m")},
		"a larger init container": {`spec: {containers: [` + oneCPU + `], initContainers: [{resources: {requests: {cpu: 3}}}]}`, running("3")},
		"a sidecar":               {`spec: {containers: [` + oneCPU + `], initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 3}}}]}`, running("4")},
		"overhead":                {`spec: {containers: [` + oneCPU + `], overhead: {cpu: 100m}}`, running("1100m")},
		"pod-level resources":     {`spec: {containers: [` + oneCPU + `], resources: {requests: {cpu: 2}}}`, running("2")},
		"a shrink not yet made":   {`{spec: {containers: [` + oneCPU + `]}, status: {containerStatuses: [{name: app, resources: {requests: {cpu: 2}}}]}}`, running("2")},
		"succeeded":               {`{spec: {containers: [` + oneCPU + `]}, status: {phase: Succeeded}}`, `{count/pods: 1}`},
		"failed":                  {`{spec: {containers: [` + oneCPU + `]}, status: {phase: Failed}}`, `{count/pods: 1}`},

		"init containers run one at a time": {
			`spec: {containers: [` + oneCPU + `], initContainers: [{resources: {requests: {cpu: 2}}}, {resources: {requests: {cpu: 3}}}]}`, running("3"),
		},
		"an init container runs beside earlier sidecars only": {
			`spec: {containers: [` + oneCPU + `], initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 2}}},
			{resources: {requests: {cpu: 10}}}, {restartPolicy: Always, resources: {requests: {cpu: 4}}}]}`, running("12"),
		},
		"an ephemeral container is free": {`spec: {containers: [` + oneCPU + `], ephemeralContainers: [{resources: {requests: {cpu: 5}}}]}`, running("1")},
		"overhead raises only the limits that are set": {
			`spec: {containers: [{resources: {limits: {cpu: 1}}}], overhead: {cpu: 100m, memory: 1Mi}}`,
			`{count/pods: 1, pods: 1, cpu: 100m, requests.cpu: 100m, limits.cpu: 1100m, memory: 1Mi, requests.memory: 1Mi}`,
		},
		"pod-level resources replace only what they name": {
			`spec: {containers: [{resources: {requests: {cpu: 1, memory: 1Gi}}}], resources: {requests: {cpu: 2}, limits: {cpu: 3}}}`,
			`{count/pods: 1, pods: 1, cpu: 2, requests.cpu: 2, limits.cpu: 3, memory: 1Gi, requests.memory: 1Gi}`,
		},
		"a growth not yet made": {`{spec: {containers: [` + oneCPU + `]}, status: {containerStatuses: [{name: app, resources: {requests: {cpu: 500m}}}]}}`, running("1")},
		"a resize that is allocated": {
			`{spec: {containers: [` + oneCPU + `]}, status: {containerStatuses: [{name: app, allocatedResources: {cpu: 3}, resources: {requests: {cpu: 2}}}]}}`, running("3"),
		},
		"a growth that is infeasible": {
			`{spec: {containers: [` + oneCPU + `]}, status: {conditions: [{type: PodResizePending, status: "True", reason: Infeasible}],
			containerStatuses: [{name: app, resources: {requests: {cpu: 500m}}}]}}`, running("500m"),
		},
		"ephemeral storage": {
			`spec: {containers: [{resources: {requests: {ephemeral-storage: 1Gi}, limits: {ephemeral-storage: 2Gi}}}]}`,
			`{count/pods: 1, pods: 1, ephemeral-storage: 1Gi, requests.ephemeral-storage: 1Gi, limits.ephemeral-storage: 2Gi}`,
		},
		"hugepages have no limits form": {
			`spec: {containers: [{resources: {requests: {hugepages-2Mi: 4Mi}, limits: {hugepages-2Mi: 4Mi}}}]}`,
			`{count/pods: 1, pods: 1, hugepages-2Mi: 4Mi, requests.hugepages-2Mi: 4Mi}`,
		},
		"extended resources have only a requests form": {
			`spec: {containers: [{resources: {requests: {example.com/gpu: 2, deviceclass.resource.kubernetes.io/tpu: 1}, limits: {example.com/gpu: 2}}}]}`,
			`{count/pods: 1, pods: 1, requests.example.com/gpu: 2, requests.deviceclass.resource.kubernetes.io/tpu: 1}`,
		},
	})
}

func TestTerminatingPodIsFreedAGracePeriodAfterItsDeletionTimestamp(t *testing.T) {
	const deleted = `metadata: {deletionTimestamp: "2030-01-01T00:00:30Z"`
	spec := `hard: {pods: 9, count/pods: 9, cpu: 9}`
	facts := read[corev1.Pod](t, Pods, `{`+deleted+`, deletionGracePeriodSeconds: 30}, spec: {containers: [{resources: {requests: {cpu: 1}}}]}}`)
	if want := time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC); !facts.FreesAt.Equal(want) || !facts.Freed().FreesAt.IsZero() {
		t.Errorf("it frees at %v, and then at %v; want %v, once", facts.FreesAt, facts.Freed().FreesAt, want)
	}
	checkUnder(t, facts.Freed(), spec, `{count/pods: 1}`)
	checkUnder(t, facts, spec, `{count/pods: 1, pods: 1, cpu: 1}`)

	if at := read[corev1.Pod](t, Pods, deleted+`}`).FreesAt; !at.IsZero() {
		t.Errorf("with no grace period it frees at %v", at)
	}
}

func TestCheckStated(t *testing.T) {
	const mixed = `spec: {containers: [{name: web, resources: {requests: {cpu: 0}}}], initContainers: [{name: setup}]}`
	for name, c := range map[string]struct{ pod, hard, want string }{
		"counts need nothing":        {mixed, `{pods: 1, count/pods: 1}`, ""},
		"zero is a statement":        {mixed, `{cpu: 1}`, "must specify cpu for: setup"},
		"a request is no limit":      {mixed, `{requests.cpu: 1, limits.cpu: 1}`, "must specify limits.cpu for: setup,web; requests.cpu for: setup"},
		"storage need not be stated": {mixed, `{ephemeral-storage: 1, hugepages-2Mi: 1, requests.example.com/gpu: 1}`, ""},
		"memory must":                {mixed, `{memory: 1}`, "must specify memory for: setup,web"},
		"out of scope":               {mixed, "{cpu: 1}\nscopes: [Terminating]", ""},
		"the pod speaks for them":    {`spec: {containers: [{name: web}], resources: {requests: {cpu: 1}}}`, `{cpu: 1}`, ""},
	} {
		var got string
		if err := read[corev1.Pod](t, Pods, c.pod).CheckStated(specOf(t, "hard: "+c.hard)); err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
