package status

import (
	"time"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// Observation is something that a controller did or saw. Those that follow a call take its results:
//
//	step := rules.Machine(previous, status.Created(driver.CreateVm(ctx, request)), moment)
type Observation interface {
	apply(*update)
}

type observation func(*update)

func (o observation) apply(u *update) { o(u) }

// CreateStarted says that a create is about to be sent, with that [SpecHash]. The status must be
// written before it is, so that a crash cannot lose the VM.
func CreateStarted(spec string) Observation {
	return observation(func(u *update) { u.createStarted(spec) })
}

// Created is the outcome of CreateVm.
func Created(response *vmdriverv1.CreateVmResponse, err error) Observation {
	return outcome(OperationCreate, err, func(u *update) { u.created(response.GetVm()) })
}

// Got is the outcome of GetVm.
func Got(response *vmdriverv1.GetVmResponse, err error) Observation {
	return outcome(OperationGet, err, func(u *update) { u.vmSeen(response.GetVm()) })
}

// Seen is a VM from a list or a watch. It is ignored unless it has the machine's provider id.
func Seen(vm *vmdriverv1.Vm) Observation {
	return observation(func(u *update) { u.vmSeen(vm) })
}

// NodeSeen is the state of the Node that has the machine's provider id; name is empty if there is
// none. The Node may take startupTimeout from the create to be Ready for the first time. Once it has
// joined, its trouble shows in Ready but is no failure; for that, use [NodeReported].
func NodeSeen(name string, ready bool, startupTimeout time.Duration) Observation {
	var node *NodeReport
	if name != "" {
		node = &NodeReport{Name: name, Ready: ready}
	}
	return observation(func(u *update) { u.nodeSeen(node, startupTimeout) })
}

// NodeReported is what the VM's Node says; node is nil if there is none. One that had joined, and
// is not Ready or is gone, fails the machine.
func NodeReported(node *NodeReport, startupTimeout time.Duration) Observation {
	return observation(func(u *update) {
		u.nodeSeen(node, startupTimeout)
		u.judgeJoinedNode(node)
	})
}

// StatusLost says that the status is empty although the object is not new, as after a restore from
// a backup. So a create of any spec may have been sent, at any time until now.
func StatusLost() Observation {
	return observation((*update).statusLost)
}

// Recalled is a provider id that was kept outside the status, and when it became known. It is
// ignored if the status has one. After [StatusLost] the present stands in for provisionedAt, so that
// the Node gets its whole startup timeout to register again.
func Recalled(providerID string, provisionedAt time.Time) Observation {
	return observation(func(u *update) { u.recalled(providerID, provisionedAt) })
}

// VmToDelete is as [Seen], for a machine that is being deleted. A live VM is believed even if the
// status has it as terminated, since its Node would otherwise not be drained.
func VmToDelete(vm *vmdriverv1.Vm) Observation {
	return observation(func(u *update) {
		state := vmStates[vm.GetState()]
		isLive := state != "" && !state.isDead()
		if isLive && u.ProviderID == vm.GetProviderId() && u.VmState == VmTerminated {
			u.VmState = ""
		}
		u.vmSeen(vm)
	})
}

// DeleteStarted says that the machine is being deleted.
func DeleteStarted() Observation {
	return observation((*update).deleteStarted)
}

// Deleted is the outcome of DeleteVm.
func Deleted(response *vmdriverv1.DeleteVmResponse, err error) Observation {
	return outcome(OperationDelete, err, func(u *update) { u.deleted(len(response.GetVms()) == 0) })
}

// NotSent says that a call could not be made, say for want of a Secret. That is no answer to a
// create that a crash cut short, which stays on record. Give the cause as a [*vmdriver.Error]: any
// other error counts as retryable.
func NotSent(operation Operation, err error) Observation {
	return observation(func(u *update) {
		u.keepPendingCreate()
		outcome(operation, err, func(*update) {}).apply(u)
	})
}

func outcome(operation Operation, err error, success observation) Observation {
	if err == nil {
		return success
	}
	return observation(func(u *update) { u.callFailed(operation, vmdriver.AsError(err)) })
}
