package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The conditions of every kind. Exactly one of them is True.
const (
	// ConditionReady says that the spec has taken effect.
	ConditionReady = "Ready"
	// ConditionReconciling says that the spec has not taken effect yet, and that nobody needs to act.
	ConditionReconciling = "Reconciling"
	// ConditionStalled says that the spec will not take effect until someone acts.
	ConditionStalled = "Stalled"
)

// Progress is the part of a status that kubectl wait, Flux and Helm read.
type Progress struct {
	// observedGeneration is the metadata.generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration"`

	// conditions are Ready, Reconciling and Stalled. Exactly one of the three is True. A binding policy and its
	// resolution may have more conditions.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +patchStrategy=merge
	// +patchMergeKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty" patchStrategy:"merge" patchMergeKey:"type"`
}

// GetProgress returns the conditions and the generation that they describe.
func (in *HierarchyConfig) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *EffectiveHierarchyConfig) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *Subnamespace) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *TreeQuota) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *QuotaUsage) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *ReadinessCheck) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *ReadinessStatus) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *BindingPolicy) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *BindingResolution) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *ClusterBindingPolicy) GetProgress() *Progress { return &in.Status.Progress }

// GetProgress returns the conditions and the generation that they describe.
func (in *ClusterBindingResolution) GetProgress() *Progress { return &in.Status.Progress }
