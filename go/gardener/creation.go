package gardener

// This file serves the machine controller's creation flow, which it repeats for a Machine with no
// phase or with a failed create:
//
//	GetMachineStatus answers   the machine controller then
//	NotFound                   calls CreateMachine and InitializeMachine, and comes back in 5 s
//	Uninitialized              calls InitializeMachine, and comes back in 5 s
//	success                    makes the Machine Pending, and never asks about its VM again
//	another error              shows the error on the Machine
//
// So while a VM starts, GetMachineStatus answers Uninitialized and InitializeMachine succeeds. That
// holds no worker and shows no failure, and a later round still sees a VM that dies at launch.

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/wait"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/status"
)

const (
	// The machine controller's creation timeout does not apply to a Machine with no phase and no
	// failure. So a VM that is still pending after this long is reported as created, and it applies.
	longestWatchedStart = 5 * time.Minute
	// How long a create looks for the node name of a VM that was launched without one.
	nodeNameTimeout = 5 * time.Second
)

// CreateMachine launches the VM, and does not wait for it to run.
func (p provider) CreateMachine(ctx context.Context, req *driver.CreateMachineRequest) (*driver.CreateMachineResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response := &driver.CreateMachineResponse{}

	class, err := p.readClass(ctx, req.MachineClass, req.Secret)
	if err != nil {
		return response, machineError(err)
	}
	create, err := class.createRequest(req.Machine)
	if err != nil {
		return response, machineError(err)
	}
	create.AllowForeign = true // Gardener's own provider may have launched a VM for this Machine.
	created, err := p.launch(ctx, req, create)
	vm := created.GetVm()
	if err != nil {
		if vm = vmOfFailedCreate(vmdriver.AsError(err)); vm == nil {
			return response, machineError(err)
		}
	}
	vm = p.withNodeName(ctx, class, vm)
	response.ProviderID, response.NodeName, response.Addresses = class.identify(vm)
	return response, machineError(checkNodeName(vm))
}

// launch sends the create with its last_create_time, and remembers it for later calls and processes.
func (p provider) launch(ctx context.Context, req *driver.CreateMachineRequest, create *vmdriverv1.CreateVmRequest) (*vmdriverv1.CreateVmResponse, error) {
	spec := status.SpecHash(create)
	lastCreate, machine, err := p.history.begin(ctx, req.Machine, spec)
	if err != nil {
		return nil, err
	}
	// The machine controller stores the provider id on req.Machine, which must be the latest version.
	create.LastCreateTime, req.Machine = lastCreate, machine
	// A driver that recognises a create by its start_time goes by that create's own last_create_time,
	// which here leaves out creates of the same spec. So the remembered time must not match.
	start := time.Now()
	create.StartTime = timestamppb.New(start.Add(-time.Nanosecond))

	created, err := p.client.CreateVm(ctx, create)
	if err == nil || vmdriver.AsError(err).OutcomeUnknown {
		p.history.record(req.Machine, spec, start)
	}
	return created, err
}

// vmOfFailedCreate returns the VM of a create that failed only in a step after the launch, and
// otherwise nil. InitializeMachine repeats that step, and reports it if it keeps failing.
func vmOfFailedCreate(failure *vmdriver.Error) *vmdriverv1.Vm {
	if failure.Vm == nil {
		return nil
	}
	return &vmdriverv1.Vm{
		ProviderId: failure.Vm.ProviderId,
		InstanceId: lastSegment(failure.Vm.ProviderId),
		State:      vmdriverv1.VmState_VM_STATE_PENDING,
		LaunchTime: timestamppb.Now(),
		NodeName:   failure.Vm.NodeName,
	}
}

// withNodeName polls briefly for a new VM's node name. Without a name, the machine controller
// shows no failure, but leaves the Machine alone for three minutes.
func (p provider) withNodeName(ctx context.Context, class *class, vm *vmdriverv1.Vm) *vmdriverv1.Vm {
	if vm.NodeName != "" || !isStarting(vm) {
		return vm
	}
	// The poll can only fail by running out of time, and then the VM is returned as last seen.
	_ = wait.PollUntilContextTimeout(ctx, time.Second, nodeNameTimeout, true, func(ctx context.Context) (bool, error) {
		found, err := p.client.GetVm(ctx, &vmdriverv1.GetVmRequest{Scope: class.scope, ProviderId: vm.ProviderId})
		if err == nil && found.Vm.NodeName != "" {
			vm = found.Vm
		}
		return vm.NodeName != "", nil
	})
	return vm
}

// InitializeMachine does the steps that follow a launch, and does not wait for the VM to run.
func (p provider) InitializeMachine(ctx context.Context, req *driver.InitializeMachineRequest) (*driver.InitializeMachineResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	class, err := p.readClass(ctx, req.MachineClass, req.Secret)
	if err != nil {
		return nil, machineError(err)
	}
	response := &driver.InitializeMachineResponse{ProviderID: req.Machine.Spec.ProviderID, NodeName: storedNodeName(req.Machine)}
	// This finds the VM by name if the machine controller failed to store its id.
	vm, scope, err := p.find(ctx, class, req.Machine)
	if err == nil {
		response.ProviderID, response.NodeName, response.Addresses = class.identify(vm)
		err = p.initialize(ctx, class, req.Machine, vm, scope)
	}
	switch {
	case err == nil, mayBeHidden(err):
		// If anything is left to do, GetMachineStatus brings the machine controller back here.
		return response, nil
	case req.Machine.Spec.ProviderID != "" && vmdriver.HasReason(err, vmdriver.ReasonVmNotFound):
		err = gone(req.Machine)
	}
	return nil, machineError(err)
}

func (p provider) initialize(ctx context.Context, class *class, machine *v1alpha1.Machine, vm *vmdriverv1.Vm, scope *vmdriverv1.Scope) error {
	if err := p.whyEnded(ctx, machine, vm, scope); err != nil || class.isInitialized(vm) {
		return err
	}
	request, err := class.finishRequest(machine, vm, scope)
	if err != nil {
		return err
	}
	request.LastCreateTime = p.history.lastCreate(machine)
	finished, err := p.client.CreateVm(ctx, request)
	switch {
	case err == nil && !class.isInitialized(finished.Vm) && !isStarting(vm):
		// Success would repeat this round for ever.
		return refuse(codes.FailedPrecondition,
			"%s lacks network interfaces or IPv6 prefixes that its class asks for. Replace the machine.", vm.InstanceId)
	case err != nil && vmdriver.AsError(err).Retryable && isStarting(vm):
		return nil // EC2 can refuse a step while the VM is pending. The next round tries again.
	}
	return err
}

// GetMachineStatus steers the creation flow. For a Machine that is being deleted, it only gives the
// name of the node to drain.
func (p provider) GetMachineStatus(ctx context.Context, req *driver.GetMachineStatusRequest) (*driver.GetMachineStatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	deleting := req.Machine.DeletionTimestamp != nil

	class, err := p.readClass(ctx, req.MachineClass, req.Secret)
	if err != nil {
		return nil, machineError(err)
	}
	vm, scope, err := p.find(ctx, class, req.Machine)
	if err != nil {
		return statusWithoutVm(req.Machine, err)
	}
	if deleting && isDead(vm) {
		return nil, machineError(gone(req.Machine))
	}
	response := &driver.GetMachineStatusResponse{}
	response.ProviderID, response.NodeName, response.Addresses = class.identify(vm)
	if deleting {
		if vm.NodeName == "" {
			err = refuse(codes.Uninitialized, "%s has no private DNS name, so there is no node to drain", vm.InstanceId)
		}
		return response, machineError(err)
	}

	if id, _ := p.rejected.Get(req.Machine.UID); id == response.ProviderID && req.Machine.Spec.ProviderID == "" {
		// The machine controller deletes a new VM whose name an old Node has, and marks the Machine as
		// failed. That write conflicts with the record of the launch, and it checks for such a Node only
		// after a create. So it has to repeat the create, and must not adopt the VM.
		return nil, machineError(refuse(codes.NotFound, "%s is being deleted", vm.InstanceId))
	}
	if err := p.whyEnded(ctx, req.Machine, vm, scope); err != nil {
		return nil, machineError(err)
	}
	err = checkNodeName(vm)
	if err == nil && (isStarting(vm) || !class.isInitialized(vm)) {
		err = refuse(codes.Uninitialized, "%s is not yet running as its class asks", vm.InstanceId)
	}
	return response, machineError(err)
}

// statusWithoutVm is the answer to a look-up that failed with err.
func statusWithoutVm(machine *v1alpha1.Machine, err error) (*driver.GetMachineStatusResponse, error) {
	hasID, deleting := machine.Spec.ProviderID != "", machine.DeletionTimestamp != nil
	switch {
	case hasID && vmdriver.HasReason(err, vmdriver.ReasonVmNotFound):
		err = gone(machine)
	case hasID && !deleting && mayBeHidden(err):
		stored := &driver.GetMachineStatusResponse{ProviderID: machine.Spec.ProviderID, NodeName: storedNodeName(machine)}
		return stored, machineError(refuse(codes.Uninitialized, "%v", err))
	case !hasID && !deleting && mayBeHidden(err):
		// Repeating the create is safe and settles the launch at once, where waiting takes minutes.
		err = refuse(codes.NotFound, "%v", err)
	case !hasID && deleting && (vmdriver.HasReason(err, vmdriver.ReasonVmNotOwned) || vmdriver.HasReason(err, vmdriver.ReasonDuplicateVms)):
		// Any other code would keep the machine controller from going on to DeleteMachine.
		err = refuse(codes.NotFound, "%v", err)
	}
	return nil, machineError(err)
}

// whyEnded returns an error if the VM is dead or the cloud has stopped it, with the cause if EC2 gives one.
func (p provider) whyEnded(ctx context.Context, machine *v1alpha1.Machine, vm *vmdriverv1.Vm, scope *vmdriverv1.Scope) error {
	if vm.Failure == nil {
		if isDead(vm) {
			return gone(machine)
		}
		return nil
	}
	// vm.Failure has no gRPC status, which machineCode needs. Waiting for a VM that has ended fails at
	// once, with the same cause and its status.
	_, err := p.client.GetVm(ctx, &vmdriverv1.GetVmRequest{Scope: scope, ProviderId: vm.ProviderId, Wait: true})
	return err
}

// gone is the answer for a Machine whose VM has ended. Unless the Machine is being deleted, NotFound
// would launch nothing, and would have its failure overwritten with "Creating machine".
func gone(machine *v1alpha1.Machine) error {
	if machine.DeletionTimestamp != nil {
		return refuse(codes.NotFound, "%s is terminated", machine.Spec.ProviderID)
	}
	return refuse(codes.FailedPrecondition, "%s is terminated. Replace the machine.", machine.Spec.ProviderID)
}

// checkNodeName puts in the Machine's status what the machine controller would only log. A VM that
// is starting may still get its name.
func checkNodeName(vm *vmdriverv1.Vm) error {
	if vm.NodeName != "" || isStarting(vm) {
		return nil
	}
	return refuse(codes.FailedPrecondition, "%s has no private DNS name to give its node. Turn on DNS support in its VPC.", vm.InstanceId)
}

func isStarting(vm *vmdriverv1.Vm) bool {
	return vm.State == vmdriverv1.VmState_VM_STATE_PENDING && time.Since(vm.LaunchTime.AsTime()) < longestWatchedStart
}

func storedNodeName(machine *v1alpha1.Machine) string {
	return machine.Labels[v1alpha1.NodeLabelKey]
}
