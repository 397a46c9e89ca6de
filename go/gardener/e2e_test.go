//go:build e2e

package gardener_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These tests run the real machine controller, $MACHINE_CONTROLLER, on the API server in
// $E2E_KUBECONFIG. `scripts/e2e e2e/test_go.py` sets both up.

func TestControllerInitializesDualStackAndEFAClassesUnderMetadataTags(t *testing.T) {
	s := startShoot(t)
	s.configure(object{"default_metadata_tags": true, "start_time": "8s", "hide_time": "3s"})
	s.addClass(newClass("dual-stack", dualStack()), nil)
	s.addClass(newClass("efa", withEFA()), nil)
	s.addMachine("dual-stack", "dual-stack", "")
	s.addMachine("with-efa", "efa", "")
	// Gardener's own provider launched this one, and was replaced before it could initialize it.
	halfMade := s.seed("half-made")
	s.addMachine("half-made", "dual-stack", halfMade)
	s.watchForFailures()
	metricsURL, _ := s.startController()

	dual, efa := s.awaitPending("dual-stack"), s.awaitPending("with-efa")
	s.awaitPending("half-made")
	s.wantLive(dual, efa, halfMade)
	wantDualStack(t, s.live()[dual], 1)
	wantDualStack(t, s.live()[halfMade], 0)
	wantEFA(t, s.live()[efa])

	response, err := http.Get(metricsURL)
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	if want := `mcm_cloud_api_driver_request_duration_seconds_count{operation="create_machine",provider="aws"}`; !strings.Contains(string(page), want) {
		t.Errorf("the machine controller's metrics lack %s", want)
	}
}

func TestOneWorkerLaunchesEveryVmBeforeAnyRunsAndSeesOneDie(t *testing.T) {
	s := startShoot(t)
	s.configure(object{"start_time": "1h"})
	s.addClass(newClass("pool", nil), nil)
	names := []string{"first", "second", "third"}
	for _, name := range names {
		s.addMachine(name, "pool", "")
	}
	s.startController("--concurrent-syncs", "1")

	var id string
	for _, name := range names {
		machine := s.awaitMachine(name, func(m *v1alpha1.Machine) bool { return m.Spec.ProviderID != "" })
		id = machine.Spec.ProviderID
	}
	s.kill(id, "Server.InsufficientInstanceCapacity")
	s.awaitFailure("third", "ResourceExhausted", "InsufficientCapacity")
	for _, name := range names[:2] {
		machine, err := s.machines().Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
		if machine.Status.CurrentStatus.Phase != "" {
			t.Errorf("the VM of %s is starting, and its status is %v", name, machine.Status)
		}
	}
}

func TestControllerShowsEachFailureUnderItsOwnCode(t *testing.T) {
	s := startShoot(t, "--dependency-grace", "8s")
	s.addClass(newClass("wrong-key", nil), keySecret("not-the-secret"))
	s.addClass(newClass("no-profile", object{"iam": object{"name": "absent"}}), nil)
	s.addClass(newClass("late-profile", object{"iam": object{"name": "late"}}), nil)
	s.addClass(newClass("no-capacity", object{"machineType": "c5.large"}), nil)
	s.inject(object{"action": "RunInstances", "times": nil, "containing": "c5.large", "effect": object{
		"error": object{"status": 500, "code": "InsufficientInstanceCapacity", "message": "No capacity in [us-east-1a"},
	}})
	s.addClass(newClass("lost-key", object{"blockDevices": []object{{"ebs": object{"volumeSize": 50, "encrypted": true, "kmsKeyID": "alias/lost"}}}}), nil)
	for _, class := range []string{"wrong-key", "no-profile", "late-profile", "no-capacity", "lost-key"} {
		s.addMachine(class, class, "")
	}
	s.startController()

	s.awaitFailure("late-profile", "Aborted", "FAILED_DEPENDENCY InstanceProfileNotFound")
	s.Control(t, "POST", "resources", `{"profile": {"name": "late"}}`, nil)
	s.awaitFailure("wrong-key", "Unauthenticated", "UNAUTHORIZED AuthFailure")
	s.awaitFailure("no-capacity", "ResourceExhausted", "TRANSIENT InsufficientCapacity")
	s.awaitFailure("lost-key", "FailedPrecondition", "FAILED_DEPENDENCY KmsKeyUnusable")
	s.awaitFailure("no-profile", "FailedPrecondition", "FAILED_DEPENDENCY InstanceProfileNotFound")
	s.wantLive(s.awaitPending("late-profile"))
}

func TestControllerSweepsOnlyOrphansAndTakesOverGardenersVms(t *testing.T) {
	s := startShoot(t)
	s.addClass(newClass("pool-a", object{"srcAndDstChecksEnabled": false}), nil)
	s.addClass(newClass("pool-b", object{"machineType": "m5.xlarge"}), nil)
	bystanders := s.seedBystanders()
	known, unrecorded := s.seed("known"), s.seed("unrecorded")
	s.addMachine("known", "pool-a", known)
	s.addMachine("unrecorded", "pool-a", "")
	s.addMachine("new-a", "pool-a", "")
	s.addMachine("new-b", "pool-b", "")
	s.startController("--machine-safety-orphan-vms-period", "1s")

	newA, newB := s.awaitPending("new-a"), s.awaitPending("new-b")
	if s.awaitPending("known") != known || s.awaitPending("unrecorded") != unrecorded {
		t.Fatal("a Machine did not keep the VM that Gardener's own provider made")
	}
	for _, id := range []string{newA, known, unrecorded} {
		if s.live()[id].Interfaces[0].SourceDestCheck {
			t.Errorf("%s was not initialized", id)
		}
	}

	// The second orphan shows that a whole sweep has run since every Machine settled.
	for _, name := range []string{"orphan", "new-a"} {
		orphan := s.seed(name)
		s.await("the sweep of "+name, func() bool { return s.live()[orphan].ID == "" })
	}
	s.wantLive(append(bystanders, newA, newB, known, unrecorded)...)

	for _, name := range []string{"known", "new-b"} {
		must(t, s.machines().Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	for _, name := range []string{"known", "new-b"} {
		s.await("the deletion of "+name, func() bool {
			_, err := s.machines().Get(t.Context(), name, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		})
	}
	s.wantLive(append(bystanders, newA, unrecorded)...)
}

func TestControllerMakesOneVmThoughRepliesAreLost(t *testing.T) {
	s := startShoot(t)
	s.configure(object{"hide_time": "1h"})
	s.inject(object{"action": "RunInstances", "times": nil, "after_acting": true, "effect": "disconnect"})
	s.addClass(newClass("pool", nil), nil)
	s.addMachine("unlucky", "pool", "")
	s.startController()

	s.awaitFailure("unlucky", "Unavailable", "TRANSIENT")
	s.Control(t, "DELETE", "faults", "", nil)
	id := s.awaitMachine("unlucky", func(m *v1alpha1.Machine) bool { return m.Spec.ProviderID != "" }).Spec.ProviderID
	s.Control(t, "POST", "vms/"+instanceID(id), `"reveal"`, nil)
	s.wantLive(s.awaitPending("unlucky"))
}
