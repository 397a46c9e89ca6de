package status

import (
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Times are tagged omitzero throughout: omitempty would leave an unset metav1.Time as null.

// MachineStatus is the state of one machine, to embed in a custom resource.
type MachineStatus struct {
	// ProviderID is the VM's id, as in a Node's spec.providerID.
	ProviderID string `json:"providerID,omitempty"`
	// ProvisionedAt is when the provider id became known.
	ProvisionedAt metav1.Time `json:"provisionedAt,omitempty,omitzero"`
	// VmState is the VM's state when it was last seen.
	VmState VmState `json:"vmState,omitempty"`
	// NodeName is the Node that has the provider id.
	NodeName string `json:"nodeName,omitempty"`
	// NodeReady says whether that Node is Ready.
	NodeReady bool `json:"nodeReady,omitempty"`
	// NodeMessage is why that Node is not Ready, in its own words.
	NodeMessage string `json:"nodeMessage,omitempty"`
	// JoinedAt is when that Node was first Ready.
	JoinedAt metav1.Time `json:"joinedAt,omitempty,omitzero"`
	// Finding is why no Node has joined so far, if that is known.
	Finding *Finding `json:"finding,omitempty"`
	// Deleting says whether the machine is being deleted.
	Deleting bool `json:"deleting,omitempty"`
	// LastOperation is what was last done, and how it went.
	LastOperation *LastOperation `json:"lastOperation,omitempty"`
	// LastFailure is the failure that stands, until its operation succeeds.
	LastFailure *Failure `json:"lastFailure,omitempty"`
	// InterruptedFailure is an earlier failure that the TRANSIENT one in LastFailure may be hiding.
	InterruptedFailure *Failure `json:"interruptedFailure,omitempty"`
	// PendingCreate is the create that has been started and not answered.
	PendingCreate *CreateRecord `json:"pendingCreate,omitempty"`
	// Creates holds the latest create that did not definitely fail, for each of the last two specs.
	Creates []CreateRecord `json:"creates,omitempty"`
	// Conditions holds Ready, and those that others have set.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// LastOperation is what was last done to a machine, and how it went.
type LastOperation struct {
	Type  Operation      `json:"type"`
	State OperationState `json:"state"`
	// ErrorCode says who must act, if it failed.
	ErrorCode   string `json:"errorCode,omitempty"`
	Description string `json:"description"`
	// LastUpdateTime is when any of the above last changed.
	LastUpdateTime metav1.Time `json:"lastUpdateTime,omitzero"`
}

// Failure is a failure, from its first sight to its latest.
type Failure struct {
	Operation Operation `json:"operation"`
	// Code says who must act: UNAUTHORIZED, INVALID_PARAMETER, FAILED_DEPENDENCY or TRANSIENT.
	Code    string `json:"code"`
	Retry   Retry  `json:"retry"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
	// Field is the part of the request at fault.
	Field string `json:"field,omitempty"`
	// CloudCode is the cloud's own error code.
	CloudCode string `json:"cloudCode,omitempty"`
	// RequestID is the cloud's id for the request at LastSeen.
	RequestID string `json:"requestID,omitempty"`
	// FirstSeen is when it began. An unbroken run of TRANSIENT failures counts as one.
	FirstSeen metav1.Time `json:"firstSeen,omitzero"`
	// LastSeen is when it was last written, which a repeat is at most once a minute.
	LastSeen metav1.Time `json:"lastSeen,omitzero"`
	// Count is how often it had been seen by then.
	Count int32 `json:"count"`
	// Warned says whether it has raised a Warning event.
	Warned bool `json:"warned,omitempty"`
	// DiedAtLaunch says that a VM died before it ran, so that only a running VM clears the failure.
	DiedAtLaunch bool `json:"diedAtLaunch,omitempty"`
	// Finding names the likeliest cause of a NodeStartupTimeout, such as VersionSkew.
	Finding string `json:"finding,omitempty"`
}

// CreateRecord is the start of a create.
type CreateRecord struct {
	// Spec is a hash of the spec that was sent.
	Spec      string      `json:"spec"`
	StartedAt metav1.Time `json:"startedAt,omitzero"`
}

// Operation is what a controller does to a machine.
type Operation string

// A failed Get says nothing about the VM. No retry of a call cures a failed HealthCheck.
const (
	OperationCreate      Operation = "Create"
	OperationGet         Operation = "Get"
	OperationHealthCheck Operation = "HealthCheck"
	OperationDelete      Operation = "Delete"
)

// OperationState is how an operation went.
type OperationState string

// An operation stays Failed until a retry has succeeded.
const (
	StateProcessing OperationState = "Processing"
	StateSuccessful OperationState = "Successful"
	StateFailed     OperationState = "Failed"
)

// Retry says whether a failure can pass with nobody acting.
type Retry string

// A Permanent failure needs a change to the request, the credentials or the account.
const (
	Retryable Retry = "Retryable"
	Permanent Retry = "Permanent"
)

// VmState is a VM's state.
type VmState string

// Only a VM's first start shows as Pending.
const (
	VmPending     VmState = "Pending"
	VmRunning     VmState = "Running"
	VmStopping    VmState = "Stopping"
	VmStopped     VmState = "Stopped"
	VmTerminating VmState = "Terminating"
	VmTerminated  VmState = "Terminated"
)

func (s VmState) isDead() bool { return s == VmTerminating || s == VmTerminated }

// IsReady says whether the Ready condition is True.
func (s *MachineStatus) IsReady() bool {
	return meta.IsStatusConditionTrue(s.Conditions, conditionReady)
}

// NeedsCreate says whether a create is due: there is no VM, or the create that launched it did not finish.
func (s *MachineStatus) NeedsCreate() bool {
	unfinished := s.failed(OperationCreate) && !s.LastFailure.DiedAtLaunch
	return !s.Deleting && (s.ProviderID == "" || unfinished)
}

// NeedsReplacement says whether the VM died after it ran, or its Node never joined.
func (s *MachineStatus) NeedsReplacement() bool {
	return s.LastFailure.callsForReplacement() && !s.wasStoppedBySomeone()
}

// UnhealthySince is since when a Node that had joined has been not Ready or gone, or someone has had
// the VM stopped, or else nil. It may come back, so replace the machine only after a time limit, and
// see [PoolControls].
func (s *MachineStatus) UnhealthySince() *metav1.Time {
	if !s.LastFailure.isUnhealthyNode() && !s.wasStoppedBySomeone() {
		return nil
	}
	return new(s.LastFailure.FirstSeen)
}

// A stopped VM still has its disks. If AWS has stopped it, the failure is TRANSIENT.
func (s *MachineStatus) wasStoppedBySomeone() bool {
	isStopped := s.VmState == VmStopping || s.VmState == VmStopped
	return isStopped && s.LastFailure.callsForReplacement() && s.LastFailure.Code != codeTransient
}

// WasLost says whether the status was lost, and no create since can have launched anything. Any VM
// that the machine has is then from before the loss.
func (s *MachineStatus) WasLost() bool {
	return len(s.Creates) > 0 && s.Creates[0].Spec == unknownSpec
}

// IsGone says whether a delete has left no VM, so that the finalizer can go.
func (s *MachineStatus) IsGone() bool {
	last := s.LastOperation
	return last != nil && last.Type == OperationDelete && last.State == StateSuccessful
}

// LastCreateTime is the one to send with any call: the start of the latest create that did not
// definitely fail. For a create, read it before you observe [CreateStarted].
func (s *MachineStatus) LastCreateTime() *timestamppb.Timestamp {
	latest := s.StartTime()
	for _, record := range s.Creates {
		if record.StartedAt.Unix() > latest.GetSeconds() {
			latest = record.timestamp()
		}
	}
	return latest
}

// StartTime is the one to send with the create that was just observed as [CreateStarted]. By it the
// driver recognises that create when a later call names it.
func (s *MachineStatus) StartTime() *timestamppb.Timestamp {
	if s.PendingCreate == nil {
		return nil
	}
	return s.PendingCreate.timestamp()
}

func (r CreateRecord) timestamp() *timestamppb.Timestamp {
	return &timestamppb.Timestamp{Seconds: r.StartedAt.Unix()}
}

func (s *MachineStatus) failed(operation Operation) bool {
	return s.LastFailure != nil && s.LastFailure.Operation == operation
}

// isBroken says whether a failure keeps the machine from being ready, which a failed look does not.
func (s *MachineStatus) isBroken() bool {
	return s.LastFailure != nil && !s.failed(OperationGet)
}

// DeepCopyInto is what controller-gen's generated code calls.
func (s *MachineStatus) DeepCopyInto(out *MachineStatus) {
	*out = *s
	out.LastOperation, out.PendingCreate = copyOf(s.LastOperation), copyOf(s.PendingCreate)
	out.LastFailure, out.InterruptedFailure = copyOf(s.LastFailure), copyOf(s.InterruptedFailure)
	out.Finding = copyOf(s.Finding)
	out.Creates, out.Conditions = slices.Clone(s.Creates), slices.Clone(s.Conditions)
}

func copyOf[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}
