//go:build e2e

package gardener_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"vmdriver.invalid/vmdriver/vmdrivertest"
)

// The Machines of each class get another spec in a different way: see changeEverySpec.
var classes = []string{"new-user-data", "new-token", "key-removed"}

const machineCount = 12

// crashing is a shoot whose machine controller and driver are killed while EC2 hides every new VM.
type crashing struct {
	shoot
	mock           *vmdrivertest.Driver
	names          []string
	killController func()
}

func newCrashing(t *testing.T) *crashing {
	c := &crashing{shoot: startShoot(t)}
	c.mock = c.Driver
	c.configure(object{"hide_time": "1h"})
	for _, class := range classes {
		c.addClass(newClass(class, nil), nil)
	}
	c.patchClass("key-removed", `{"providerSpec": {"monitoring": true}}`)
	// The machine controller names a bootstrap token after three of a name's last five characters. All
	// tests share the tokens' namespace.
	suffix := rand.String(3)
	for n := range machineCount {
		class := classes[n%len(classes)]
		name := fmt.Sprintf("%s-%02d", class, n)
		if class == "new-token" {
			name = fmt.Sprintf("%s-%s%02d", class, suffix, n)
		}
		c.names = append(c.names, name)
		c.addMachine(name, class, "")
	}
	return c
}

// start runs a machine controller, and a driver with no journal.
func (c *crashing) start(driverFlags ...string) {
	c.Driver = c.mock.StartAnother(c.t, driverFlags...)
	_, c.killController = c.startController()
}

// killWhen kills both as soon as the moment has come.
func (c *crashing) killWhen(moment func(*crashing) bool) {
	for end := time.Now().Add(2 * time.Minute); !moment(c); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			c.t.Fatal("the moment for the kill never came")
		}
	}
	c.killController()
	c.Kill()
	c.Control(c.t, "DELETE", "faults", "", nil)
	c.t.Logf("killed with %d specs recorded, %d VMs launched and %d ids stored", c.count(hasSentSpec), len(c.live()), c.count(hasID))
}

func (c *crashing) count(matches func(*v1alpha1.Machine) bool) (count int) {
	list, err := c.machines().List(c.t.Context(), metav1.ListOptions{})
	must(c.t, err)
	for _, machine := range list.Items {
		if matches(&machine) {
			count++
		}
	}
	return count
}

func (c *crashing) patchClass(name, patch string) {
	_, err := c.gardener.MachineClasses(c.namespace).Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(c.t, err)
}

// changeEverySpec makes one change for which the API server keeps a time, and two for which it keeps none.
func (c *crashing) changeEverySpec() {
	patch := []byte(`{"stringData": {"userData": "join <<BOOTSTRAP_TOKEN>> in another way"}}`)
	_, err := c.core.Secrets(c.namespace).Patch(c.t.Context(), "new-user-data", types.MergePatchType, patch, metav1.PatchOptions{})
	must(c.t, err)

	name := c.names[slices.Index(classes, "new-token")]
	token := "bootstrap-token-" + hex.EncodeToString([]byte(name[len(name)-5:][:3]))
	err = c.core.Secrets(metav1.NamespaceSystem).Delete(c.t.Context(), token, metav1.DeleteOptions{})
	// After an early kill there is no token yet.
	if !apierrors.IsNotFound(err) || len(c.live()) == machineCount {
		must(c.t, err)
	}

	c.patchClass("key-removed", `{"providerSpec": {"monitoring": null}}`)
}

// vmsByName returns the provider ids of the live VMs, and checks that no name has two.
func (c *crashing) vmsByName() map[string]string {
	ids := map[string]string{}
	for id, vm := range c.live() {
		if other, isDoubled := ids[vm.Tags["Name"]]; isDoubled {
			c.t.Fatalf("%s has the VMs %s and %s", vm.Tags["Name"], id, other)
		}
		ids[vm.Tags["Name"]] = id
	}
	return ids
}

func hasFinalizer(m *v1alpha1.Machine) bool { return len(m.Finalizers) > 0 }
func hasSentSpec(m *v1alpha1.Machine) bool  { return m.Annotations[sentSpec] != "" }
func hasID(m *v1alpha1.Machine) bool        { return m.Spec.ProviderID != "" }
func hasFailed(m *v1alpha1.Machine) bool {
	return m.Status.LastOperation.State == v1alpha1.MachineStateFailed
}
func isUnsettled(m *v1alpha1.Machine) bool {
	return strings.Contains(m.Status.LastOperation.Description, "LaunchUnsettled")
}

func machinesWith(least int, matches func(*v1alpha1.Machine) bool) func(*crashing) bool {
	return func(c *crashing) bool { return c.count(matches) >= least }
}

func launched(least int) func(*crashing) bool {
	return func(c *crashing) bool { return len(c.live()) >= least }
}

func launchFault(afterActing bool, effect any) object {
	return object{"action": "RunInstances", "times": nil, "after_acting": afterActing, "effect": effect}
}

var withheldReplies = launchFault(true, object{"delay": "1h"})

// killMoments are where a create can be cut short. EC2's rate limit, which the driver keeps unless the
// moment needs every launch, spreads the launches over a few seconds.
var killMoments = []struct {
	name   string
	fault  object
	flags  []string
	moment func(*crashing) bool
}{
	{"every VM launched and no reply", withheldReplies, []string{"--no-rate-limit"}, launched(machineCount)},
	{"the first finalizer", nil, nil, machinesWith(1, hasFinalizer)},
	{"the first spec recorded", nil, nil, machinesWith(1, hasSentSpec)},
	{"requests that EC2 has yet to act on", launchFault(false, object{"delay": "2s"}), nil, machinesWith(machineCount, hasSentSpec)},
	{"the first VM launched", nil, nil, launched(1)},
	{"the first id stored", nil, nil, machinesWith(1, hasID)},
	{"some launched with no reply and some queued", withheldReplies, nil, launched(machineCount * 2 / 3)},
	{"some answered and some queued", nil, nil, launched(machineCount * 2 / 3)},
	{"lost replies shown as failures", launchFault(true, "disconnect"), []string{"--no-rate-limit"}, machinesWith(machineCount, hasFailed)},
	{"every id stored", nil, nil, machinesWith(machineCount, hasID)},
}

// This tries the first moment, or all of them if E2E_EVERY_KILL is set.
func TestNoVmIsDoubledOrLeftWhenEverythingIsKilledAndTheSpecChanges(t *testing.T) {
	t.Parallel()
	tries := killMoments
	if os.Getenv("E2E_EVERY_KILL") == "" {
		tries = tries[:1]
	}
	for _, try := range tries {
		t.Run(try.name, func(t *testing.T) {
			c := newCrashing(t)
			if try.fault != nil {
				c.inject(try.fault)
			}
			c.start(try.flags...)
			c.killWhen(try.moment)
			c.changeEverySpec()
			c.start("--no-rate-limit")
			c.await("every create to be repeated", func() bool {
				return c.count(func(m *v1alpha1.Machine) bool { return hasID(m) || isUnsettled(m) }) == machineCount
			})
			t.Logf("after the restart, %d Machines have a VM and %d wait", len(c.vmsByName()), c.count(isUnsettled))

			deleted := c.names[0]
			must(t, c.machines().Delete(t.Context(), deleted, metav1.DeleteOptions{}))
			c.await("the deletion to be tried", func() bool {
				machine, err := c.machines().Get(t.Context(), deleted, metav1.GetOptions{})
				return apierrors.IsNotFound(err) ||
					err == nil && machine.Status.LastOperation.Type == v1alpha1.MachineOperationDelete && hasFailed(machine)
			})
			ids := c.vmsByName()
			for _, id := range ids {
				c.Control(t, "POST", "vms/"+instanceID(id), `"reveal"`, nil)
			}
			// A Machine whose launch never reached EC2 waits for the visibility window, and is left to that.
			delete(ids, deleted)
			var kept []string
			for name := range ids {
				kept = append(kept, c.awaitPending(name))
			}
			c.await("the end of the deleted Machine's VM", func() bool { return len(c.live()) <= len(kept) })
			c.wantLive(kept...)
		})
	}
}

func TestARestartWithNothingChangedDelaysNoLaunch(t *testing.T) {
	c := newCrashing(t)
	c.inject(launchFault(false, object{"delay": "1h"}))
	c.start("--no-rate-limit")
	c.killWhen(machinesWith(machineCount, hasSentSpec))
	c.watchForFailures()
	c.start("--no-rate-limit")

	var ids []string
	for _, name := range c.names {
		ids = append(ids, c.awaitMachine(name, hasID).Spec.ProviderID)
	}
	c.wantLive(ids...)
}
