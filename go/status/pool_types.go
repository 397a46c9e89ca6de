package status

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Pool is a pool as it stands.
type Pool struct {
	// Desired is how many machines it should have.
	Desired int32
	// MaxUnavailable is how many of those may be missing or not ready while it is still Available.
	MaxUnavailable int32
	// Members are all its machines, those being deleted included, in any order.
	Members []Member
}

// Member is one of a pool's machines.
type Member struct {
	Name   string
	Status MachineStatus
	// Outdated says that it was made from an earlier template.
	Outdated bool
	// Deleting says that it is being deleted.
	Deleting bool
}

// PoolStatus is the state of a pool, to embed in a custom resource. It has no phase that could say
// "Running" beside a failure.
type PoolStatus struct {
	// Replicas counts the machines that are not being deleted.
	Replicas int32 `json:"replicas"`
	// ReadyReplicas counts those of them that are ready.
	ReadyReplicas int32 `json:"readyReplicas"`
	// UpdatedReplicas counts those of them that were made from the current template.
	UpdatedReplicas int32 `json:"updatedReplicas"`
	// FailedReplicas counts the machines that have failed, those being deleted included. One that
	// cannot be looked at has not.
	FailedReplicas int32 `json:"failedReplicas"`
	// FailedMachines has up to 20 machines on which a failure stands, a failed look included: the
	// commonest cause first, and as many causes as possible.
	FailedMachines []FailedMachine `json:"failedMachines,omitempty"`
	// RecentFailures has the last 10 causes of the past day, newest first, whether or not they still stand.
	RecentFailures []RecentFailure `json:"recentFailures,omitempty"`
	// Conditions holds Available, MachinesReady, RollingOut, and those that others have set.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// FailedMachine is a machine on which a [Failure] stands.
type FailedMachine struct {
	Name       string      `json:"name"`
	ProviderID string      `json:"providerID,omitempty"`
	Operation  Operation   `json:"operation"`
	Code       string      `json:"code"`
	Retry      Retry       `json:"retry"`
	Reason     string      `json:"reason"`
	Message    string      `json:"message"`
	Remedy     string      `json:"remedy,omitempty"`
	FirstSeen  metav1.Time `json:"firstSeen,omitzero"`
	// Finding is as in [Failure].
	Finding string `json:"finding,omitempty"`
}

// RecentFailure is a cause, that is an operation, a reason and any finding, which has failed a machine.
type RecentFailure struct {
	// FailedMachine is the machine that showed it last, with the earliest FirstSeen of any.
	FailedMachine `json:",inline"`
	// LastSeen is when it was last seen, to within a minute.
	LastSeen metav1.Time `json:"lastSeen,omitzero"`
}

// DeepCopyInto is what controller-gen's generated code calls.
func (s *PoolStatus) DeepCopyInto(out *PoolStatus) {
	*out = *s
	out.FailedMachines, out.RecentFailures = slices.Clone(s.FailedMachines), slices.Clone(s.RecentFailures)
	out.Conditions = slices.Clone(s.Conditions)
}
