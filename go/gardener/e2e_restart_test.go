//go:build e2e

package gardener_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// killDuringCreates adds ten Machines of the class "pool", and kills the machine controller and its
// driver before EC2 has answered any launch. With launched, each Machine has a VM by then, which EC2
// hides. It returns the shoot with a new driver that has no journal, and the Machines' names.
func killDuringCreates(t *testing.T, launched bool) (shoot, []string) {
	s := startShoot(t)
	mock := s.Driver
	s.Driver = mock.StartAnother(t, "--no-rate-limit")
	s.configure(object{"hide_time": "1h"})
	s.inject(object{"action": "RunInstances", "times": nil, "after_acting": launched, "effect": object{"delay": "1h"}})
	s.addClass(newClass("pool", nil), nil)
	var names []string
	for n := range 10 {
		names = append(names, fmt.Sprint("worker-", n))
		s.addMachine(names[n], "pool", "")
	}
	_, killController := s.startController()
	s.await("the creates to begin", func() bool {
		if launched {
			return len(s.live()) == len(names)
		}
		list, err := s.machines().List(t.Context(), metav1.ListOptions{})
		must(t, err)
		for _, machine := range list.Items {
			if len(machine.Finalizers) == 0 {
				return false
			}
		}
		return true
	})
	killController()
	s.Kill()
	s.Control(t, "DELETE", "faults", "", nil)
	s.Driver = mock.StartAnother(t, "--no-rate-limit")
	// The API server's times have whole seconds, and what follows must fall in a later one.
	time.Sleep(time.Second)
	return s, names
}

func TestNoneOfTenVmsIsDoubledOrLeftWhenEverythingIsKilledAndTheUserDataChanges(t *testing.T) {
	s, names := killDuringCreates(t, true)
	launched := s.live()
	patch := []byte(`{"stringData": {"userData": "join with another token"}}`)
	_, err := s.core.Secrets(s.namespace).Patch(t.Context(), "pool", types.MergePatchType, patch, metav1.PatchOptions{})
	must(t, err)
	s.startController()

	for _, name := range names {
		s.awaitMachine(name, func(m *v1alpha1.Machine) bool { return m.Spec.ProviderID != "" || isUnsettled(m) })
	}
	if live := s.live(); len(live) != len(names) {
		t.Fatalf("%d Machines have %d VMs", len(names), len(live))
	}

	deleted, kept := names[0], names[1:]
	must(t, s.machines().Delete(t.Context(), deleted, metav1.DeleteOptions{}))
	s.awaitMachine(deleted, func(m *v1alpha1.Machine) bool {
		return m.Status.LastOperation.Type == v1alpha1.MachineOperationDelete && m.Status.LastOperation.State == v1alpha1.MachineStateFailed
	})
	for id := range launched {
		s.Control(t, "POST", "vms/"+instanceID(id), `"reveal"`, nil)
	}
	var ids []string
	for _, name := range kept {
		ids = append(ids, s.awaitPending(name))
	}
	s.await("the end of the deleted Machine's VM", func() bool { return len(s.live()) == len(kept) })
	s.wantLive(ids...)
}

func TestARestartWithNothingChangedDelaysNoLaunch(t *testing.T) {
	s, names := killDuringCreates(t, false)
	s.watchForFailures()
	s.startController()

	var ids []string
	for _, name := range names {
		ids = append(ids, s.awaitMachine(name, func(m *v1alpha1.Machine) bool { return m.Spec.ProviderID != "" }).Spec.ProviderID)
	}
	s.wantLive(ids...)
}

func isUnsettled(machine *v1alpha1.Machine) bool {
	return strings.Contains(machine.Status.LastOperation.Description, "LaunchUnsettled")
}
