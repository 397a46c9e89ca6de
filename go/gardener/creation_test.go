package gardener_test

import (
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// wantStarting plays a round of the creation flow that must show no failure and must not end the flow.
func wantStarting(c *calls) {
	c.t.Helper()
	found, err := c.get()
	wantCode(c.t, err, codes.Uninitialized, "")
	if found.ProviderID != c.machine.Spec.ProviderID || found.NodeName == "" {
		c.t.Fatalf("the machine controller needs the id and the node's name, and got %v", found)
	}
	must(c.t, c.initialize())
}

func TestAStartingVmIsInitializedWithoutWaitingForIt(t *testing.T) {
	c := startCloud(t).calls(object{"srcAndDstChecksEnabled": false})
	c.configure(object{"start_time": "1h"})
	must(t, c.create())
	wantStarting(c)
	wantStarting(c)
	if vm := c.vm(); vm.State != "pending" || vm.Interfaces[0].SourceDestCheck {
		t.Errorf("want a pending VM with the check off, got %+v", vm)
	}
	c.machine.DeletionTimestamp = new(metav1.Now())
	must(t, c.status())
}

func TestAVmThatEC2HidesIsNotAFailure(t *testing.T) {
	c := startCloud(t).calls(object{"srcAndDstChecksEnabled": false})
	c.configure(object{"hide_time": "1h"})
	c.machine.CreationTimestamp = metav1.Now()
	must(t, c.create())
	wantStarting(c)

	// This driver knows nothing of the launch, and its cloud shows no VM.
	restarted := startCloud(t).calls(nil)
	restarted.machine = c.machine
	restarted.machine.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Minute))
	wantStarting(restarted)

	c.Control(t, "POST", "vms/"+c.vm().ID, `"reveal"`, nil)
	must(t, c.settle())
	if c.vm().Interfaces[0].SourceDestCheck {
		t.Error("the source and destination check is still on")
	}
}

func TestAStepThatMaySucceedLaterFailsOnlyOnceTheVmRuns(t *testing.T) {
	for startTime, check := range map[string]func(*calls){
		"1h": wantStarting,
		"0s": func(c *calls) { wantCode(t, c.settle(), codes.Unavailable, "IncorrectState") },
	} {
		c := startCloud(t).calls(object{"srcAndDstChecksEnabled": false})
		c.configure(object{"start_time": startTime})
		c.refuse("ModifyNetworkInterfaceAttribute", 400, "IncorrectInstanceState", "The instance is not in a valid state.")
		must(t, c.create())
		check(c)
	}
}

func TestAStepThatIsDeniedFailsAtOnce(t *testing.T) {
	c := startCloud(t).calls(object{"srcAndDstChecksEnabled": false})
	c.configure(object{"start_time": "1h"})
	c.refuse("ModifyNetworkInterfaceAttribute", 403, "AccessDenied", "You are not authorized to perform this operation.")
	must(t, c.create())
	wantCode(t, c.initialize(), codes.PermissionDenied, "AccessDenied")
}

func TestAVmThatDiesAtLaunchGivesItsCause(t *testing.T) {
	c := startCloud(t).calls(nil)
	c.configure(object{"start_time": "1h"})
	must(t, c.create())
	wantStarting(c)
	c.kill(c.machine.Spec.ProviderID, "Server.InsufficientInstanceCapacity")
	wantCode(t, c.initialize(), codes.ResourceExhausted, "InsufficientCapacity")
	wantCode(t, c.status(), codes.ResourceExhausted, "InsufficientCapacity")
	c.wantLive()
	c.machine.DeletionTimestamp = new(metav1.Now())
	wantCode(t, c.status(), codes.NotFound, "")
}

func TestAVmThatDiesGivesItsCauseThoughItsClassHasBecomeInvalid(t *testing.T) {
	shared := startCloud(t)
	shared.configure(object{"start_time": "1h"})
	for name, spoil := range map[string]func(*calls){
		"unknown-key":   func(c *calls) { c.class = newClass("pool", object{"novel": true}) },
		"wrong-type":    func(c *calls) { c.class = newClass("pool", object{"blockDevices": "big"}) },
		"no-image":      func(c *calls) { c.class = newClass("pool", object{"ami": nil}) },
		"no-user-data":  func(c *calls) { delete(c.secret.Data, "userData") },
		"bad-placement": func(c *calls) { annotate(c.machine, "{") },
	} {
		t.Run(name, func(t *testing.T) {
			c := cloud{shared.Driver, t}.calls(nil)
			c.machine = newMachine(name)
			must(t, c.create())
			spoil(c)
			c.kill(c.machine.Spec.ProviderID, "Server.InsufficientInstanceCapacity")
			wantCode(t, c.initialize(), codes.ResourceExhausted, "InsufficientCapacity")
			wantCode(t, c.status(), codes.ResourceExhausted, "InsufficientCapacity")
			wantCode(t, c.create(), codes.InvalidArgument, "")
		})
	}
}

func TestAVmThatTheMachineControllerHasRejectedIsNotAdopted(t *testing.T) {
	c := startCloud(t).calls(nil)
	must(t, c.create())
	c.refuse("TerminateInstances", 403, "AccessDenied", "No.")
	wantCode(t, c.delete(), codes.PermissionDenied, "")
	c.machine.Spec.ProviderID = ""
	wantCode(t, c.status(), codes.NotFound, "is being deleted")
}

func TestAVmThatNeverStartsIsLeftToTheCreationTimeout(t *testing.T) {
	c := startCloud(t).calls(nil)
	c.configure(object{"start_time": "1h"})
	must(t, c.create())
	c.alterVms(func(_ string, vm *vmdriverv1.Vm) { vm.LaunchTime = timestamppb.New(time.Now().Add(-6 * time.Minute)) })
	must(t, c.status())
}

func TestANodeNameThatTheLaunchLacksIsLookedUp(t *testing.T) {
	c := startCloud(t).calls(nil)
	c.configure(object{"start_time": "1h"})
	c.alterVms(func(method string, vm *vmdriverv1.Vm) {
		if method == vmdriverv1.DriverService_CreateVm_FullMethodName {
			vm.NodeName = ""
		}
	})
	must(t, c.create())
	if c.machine.Labels["node"] == "" {
		t.Error("the create gave no node name")
	}

	c.alterVms(func(_ string, vm *vmdriverv1.Vm) { vm.NodeName = "" })
	wantCode(t, c.status(), codes.Uninitialized, "")
	c.alterVms(func(_ string, vm *vmdriverv1.Vm) { vm.NodeName, vm.State = "", vmdriverv1.VmState_VM_STATE_RUNNING })
	wantCode(t, c.status(), codes.FailedPrecondition, "DNS")
}

func wantDualStack(t *testing.T, vm cloudVm, addresses int) {
	t.Helper()
	if nic := vm.Interfaces[0]; len(nic.IPv6Addresses) != addresses || len(nic.IPv6Prefixes) != 1 || nic.SourceDestCheck {
		t.Errorf("%s: want %d IPv6 addresses, one prefix and the check off, got %+v", vm.Tags["Name"], addresses, nic)
	}
}

// wantEFA wants the source check off wherever EC2 lets it be changed.
func wantEFA(t *testing.T, vm cloudVm) {
	t.Helper()
	checks := map[string]bool{}
	for _, nic := range vm.Interfaces {
		checks[nic.Type] = nic.SourceDestCheck
	}
	if on, isThere := checks["interface"]; on || !isThere || len(checks) != 3 {
		t.Errorf("want an interface of each type, and the check off on the plain one, got %+v", vm.Interfaces)
	}
}

func TestDualStackAndEFAClassesAreInitialized(t *testing.T) {
	cloud := startCloud(t)
	cloud.configure(object{"default_metadata_tags": true})

	c := cloud.calls(dualStack())
	must(t, c.create())
	must(t, c.settle())
	wantDualStack(t, c.vm(), 1)

	c.machine = newMachine("half-made")
	c.machine.Spec.ProviderID = c.seed("half-made")
	must(t, c.settle())
	wantDualStack(t, c.vm(), 0)

	c = cloud.calls(withEFA())
	c.machine = newMachine("efa")
	must(t, c.create())
	must(t, c.settle())
	wantEFA(t, c.vm())
}

func TestAVmThatCannotBeFinishedSaysSo(t *testing.T) {
	c := startCloud(t).calls(object{"networkInterfaces": append(interfaces(nil), interfaces(object{"ipv6PrefixCount": 1})...)})
	c.machine.Spec.ProviderID = c.seed("worker-0") // It has one interface.
	wantCode(t, c.settle(), codes.FailedPrecondition, "IPv6 prefixes")
}

func TestTheSourceCheckIsNeverTurnedOn(t *testing.T) {
	c := startCloud(t).calls(object{"srcAndDstChecksEnabled": false})
	must(t, c.create())
	must(t, c.settle())

	// The prefix gives the initialization something to do.
	c.class = newClass("pool", object{"srcAndDstChecksEnabled": true, "networkInterfaces": interfaces(object{"ipv6PrefixCount": 1})})
	must(t, c.settle())
	wantDualStack(t, c.vm(), 0)
}
