package status

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

const (
	conditionReady     = "Ready"
	reasonVmTerminated = "VmTerminated"
	// A status keeps the latest create of this many specs.
	specsKept = 2
	// The spec that is recorded after a status was lost, when any spec may have been sent.
	unknownSpec = "unknown"
)

var vmStates = map[vmdriverv1.VmState]VmState{
	vmdriverv1.VmState_VM_STATE_PENDING:     VmPending,
	vmdriverv1.VmState_VM_STATE_RUNNING:     VmRunning,
	vmdriverv1.VmState_VM_STATE_STOPPING:    VmStopping,
	vmdriverv1.VmState_VM_STATE_STOPPED:     VmStopped,
	vmdriverv1.VmState_VM_STATE_TERMINATING: VmTerminating,
	vmdriverv1.VmState_VM_STATE_TERMINATED:  VmTerminated,
}

// update is a Step in the making.
type update struct {
	MachineStatus
	rules        Rules
	moment       Moment
	events       []Event
	requeueAfter time.Duration
	uncounted    int32
}

// Machine returns what follows for a machine with the status previous from one observation.
func (r Rules) Machine(previous MachineStatus, seen Observation, moment Moment) Step {
	u := update{rules: r.withDefaults(), moment: moment, uncounted: moment.Uncounted}
	previous.DeepCopyInto(&u.MachineStatus)
	seen.apply(&u)
	ready, reason, message := u.readiness()
	moment.setCondition(&u.Conditions, conditionReady, ready, reason, message)
	return Step{
		Status:       u.MachineStatus,
		Changed:      !equality.Semantic.DeepEqual(previous, u.MachineStatus),
		Events:       u.events,
		RequeueAfter: u.requeueAfter,
		Uncounted:    u.uncounted,
	}
}

func (u *update) createStarted(spec string) {
	// One that is still pending was cut short by a crash, and may have launched.
	u.keepPendingCreate()
	// A create that carries a provider id launches nothing.
	if u.ProviderID == "" {
		start := u.moment.stamp()
		// The driver tells creates apart by their start, of which a status keeps only whole seconds.
		if last := u.LastCreateTime(); last != nil && last.Seconds >= start.Unix() {
			start = metav1.Unix(last.Seconds+1, 0)
		}
		u.PendingCreate = &CreateRecord{Spec: spec, StartedAt: start}
	}
	if u.LastFailure == nil {
		u.setOperation(OperationCreate, StateProcessing, "", "Creating the VM")
	}
}

func (u *update) keepPendingCreate() {
	record := take(&u.PendingCreate)
	if record == nil {
		return
	}
	others := slices.DeleteFunc(u.Creates, func(older CreateRecord) bool { return older.Spec == record.Spec })
	u.Creates = append([]CreateRecord{*record}, firstOf(others, specsKept-1)...)
}

func (u *update) statusLost() {
	u.keepPendingCreate()
	u.PendingCreate = &CreateRecord{Spec: unknownSpec, StartedAt: u.moment.stamp()}
	u.keepPendingCreate()
}

func (u *update) recalled(providerID string, provisionedAt time.Time) {
	if u.ProviderID != "" || providerID == "" {
		return
	}
	u.created(&vmdriverv1.Vm{ProviderId: providerID})
	if !u.WasLost() {
		u.ProvisionedAt = Moment{Now: provisionedAt}.stamp()
	}
}

func (u *update) created(vm *vmdriverv1.Vm) {
	u.keepPendingCreate()
	u.adopt(vm.GetProviderId())
	if u.InterruptedFailure != nil && u.InterruptedFailure.DiedAtLaunch {
		u.uncounted = 0
		u.setFailure(*take(&u.InterruptedFailure))
	}
	awaitsRunning := u.LastFailure != nil && u.LastFailure.DiedAtLaunch
	if !awaitsRunning && !u.failed(OperationHealthCheck) {
		u.succeed(OperationCreate, "Created the VM")
	}
	u.vmSeen(vm)
}

func (u *update) adopt(providerID string) {
	if u.ProviderID == "" && providerID != "" {
		u.ProviderID, u.ProvisionedAt = providerID, u.moment.stamp()
	}
}

func (u *update) callFailed(operation Operation, err *vmdriver.Error) {
	if operation == OperationCreate {
		if err.OutcomeUnknown || err.Vm != nil {
			u.keepPendingCreate()
			u.adopt(err.Vm.GetProviderId())
		}
		u.PendingCreate = nil
	}
	switch {
	case err.Reason == vmdriver.ReasonVmNotFound && operation == OperationDelete:
		u.deleted(true)
	case err.Reason == vmdriver.ReasonVmNotFound:
		u.vmVanished(err)
	case operation == OperationGet && u.isBroken():
		// A failed look must not hide what is known to be wrong.
		u.requeueAfter = u.rules.MaxBackoff
	default:
		diedWhileAwaited := err.Cloud.GetAction() == "StateReason"
		// After a death at launch, EC2 may accept the next launch and end that VM too. So a capacity
		// error that follows one also lasts until a VM runs.
		followsADeath := err.CapacityError && u.LastFailure != nil && u.LastFailure.DiedAtLaunch
		u.fail(operation, err, operation == OperationCreate && (diedWhileAwaited || followsADeath))
	}
}

func (u *update) vmVanished(err *vmdriver.Error) {
	if u.ProviderID == "" {
		return
	}
	wasDead := u.VmState.isDead()
	u.VmState = VmTerminated
	switch {
	case u.Deleting:
	case wasDead && u.LastFailure != nil:
		// EC2 forgets a dead VM after an hour, and the cause of its death must outlive that.
		death := *u.LastFailure
		death.LastSeen = u.moment.stamp()
		u.record(death, 0)
	default:
		u.fail(OperationHealthCheck, err, false)
	}
}

func (u *update) vmSeen(vm *vmdriverv1.Vm) {
	before, state := u.VmState, vmStates[vm.GetState()]
	if u.ProviderID == "" || u.ProviderID != vm.GetProviderId() || state == "" {
		return
	}
	// A VM that was only missed, say through another account's credentials, can turn up again.
	turnsUp := u.LastFailure != nil && u.LastFailure.Reason == vmdriver.ReasonVmNotFound && state != VmPending
	if isStale(before, state) && !turnsUp {
		return
	}
	u.VmState = state
	if u.Deleting {
		return
	}
	if u.failed(OperationGet) {
		u.succeed(OperationGet, "Found the VM")
	}
	switch state {
	case VmPending:
	case VmRunning:
		u.vmRuns()
	default:
		u.vmDown(vm, before)
	}
}

// isStale allows for EC2's eventual consistency: a later look can show an earlier state.
func isStale(before, seen VmState) bool {
	switch before {
	case "", VmPending:
		return false
	case VmTerminated:
		return seen != VmTerminated
	case VmTerminating:
		return !seen.isDead()
	default:
		return seen == VmPending
	}
}

func (u *update) vmRuns() {
	switch failure := u.LastFailure; {
	case failure == nil:
	case failure.DiedAtLaunch:
		u.succeed(OperationCreate, "Created the VM")
	case u.NeedsReplacement() && failure.Reason != reasonNodeStartupTimeout:
		u.succeed(OperationHealthCheck, "The VM runs again")
	}
}

func (u *update) vmDown(vm *vmdriverv1.Vm, before VmState) {
	cause := vmdriver.FromProto(vm.Failure)
	if cause == nil && u.VmState.isDead() {
		cause = failedDependency(reasonVmTerminated, "the VM was terminated",
			"Find out who terminated the VM, and replace the machine.")
	} else if cause == nil {
		cause = failedDependency("VmStopped", "the VM was stopped", "Start the VM, or replace the machine.")
	}
	neverRan := (before == "" || before == VmPending) && u.JoinedAt.IsZero() && !u.WasLost()
	if u.VmState.isDead() && neverRan && cause.Reason != reasonVmTerminated {
		// A new machine would die the same way, so this one goes back to having no VM.
		u.ProviderID, u.ProvisionedAt, u.VmState, u.NodeName, u.NodeMessage = "", metav1.Time{}, "", "", ""
		u.Finding = nil
		u.fail(OperationCreate, cause, true)
	} else {
		u.fail(OperationHealthCheck, cause, false)
	}
}

func (u *update) deleteStarted() {
	u.keepPendingCreate()
	if !u.Deleting && u.LastFailure == nil {
		u.setOperation(OperationDelete, StateProcessing, "", "Deleting the machine")
	}
	u.Deleting = true
}

func (u *update) deleted(gone bool) {
	u.Deleting = true
	u.clearFailure(OperationDelete)
	if gone {
		u.VmState = VmTerminated
		u.setOperation(OperationDelete, StateSuccessful, "", "Deleted the VM")
	} else {
		u.VmState = VmTerminating
		u.setOperation(OperationDelete, StateProcessing, "", "Waiting for the VM to terminate")
	}
	if u.ProviderID == "" {
		u.VmState = ""
	}
}

func (u *update) succeed(operation Operation, description string) {
	u.clearFailure(operation)
	u.setOperation(operation, StateSuccessful, "", description)
}

func (u *update) setOperation(operation Operation, state OperationState, code, description string) {
	next := LastOperation{Type: operation, State: state, ErrorCode: code, Description: description}
	if last := u.LastOperation; last != nil {
		if next.LastUpdateTime = last.LastUpdateTime; next == *last {
			return
		}
	}
	next.LastUpdateTime = u.moment.stamp()
	u.LastOperation = &next
}

func (s *MachineStatus) readiness() (ready bool, reason, message string) {
	switch {
	case s.isBroken():
		return false, s.LastFailure.Reason, s.LastFailure.Message
	case s.Deleting:
		return false, "Deleting", "the machine is being deleted"
	case s.ProviderID == "":
		return false, "Creating", "there is no VM yet"
	case s.NodeReady:
		return true, "NodeReady", "the Node is Ready"
	case s.NodeName != "":
		return false, reasonNodeNotReady, s.withFinding(s.notReady())
	case !s.JoinedAt.IsZero():
		return false, reasonNodeNotFound, nodeDeleted
	default:
		return false, "WaitingForNode", s.withFinding("no Node has joined yet")
	}
}

func failedDependency(reason, message, remedy string) *vmdriver.Error {
	return &vmdriver.Error{Code: vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY, Reason: reason, Message: message, Remedy: remedy}
}

// take returns the field's value and unsets it.
func take[T any](field **T) *T {
	value := *field
	*field = nil
	return value
}

func firstOf[T any](values []T, limit int) []T {
	return values[:min(len(values), limit)]
}
