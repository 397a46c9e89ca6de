package gardener_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmdriver.invalid/vmdriver"
	"vmdriver.invalid/vmdriver/gardener"
)

const sentSpec = "vmdriver.internal/sent-spec"

// edit adds the API server's record that someone set a key that long ago.
func edit(machine *v1alpha1.Machine, key string, ago time.Duration) {
	at := metav1.NewTime(time.Now().Add(-ago).Truncate(time.Second))
	write := metav1.ManagedFieldsEntry{Time: &at, FieldsV1: &metav1.FieldsV1{Raw: []byte(`{"f:` + key + `":{}}`)}}
	machine.ManagedFields = append(machine.ManagedFields, write)
}

// restartable has a Machine that got its finalizer ten minutes ago, and a control cluster that stores it.
// The provider is given the Machine as it first was, like a machine controller whose cache lags.
type restartable struct {
	*calls
	store *machineStore
}

func (c cloud) restartable(name string) restartable {
	r := restartable{calls: c.calls(nil)}
	r.machine = newMachine(name)
	edit(r.machine, "finalizers", 10*time.Minute)
	r.store = &machineStore{machine: r.machine.DeepCopy()}
	r.provider = gardener.NewProvider(r.Client, gardener.WithControlCluster(r.store))
	return r
}

// restart replaces the provider, and the driver with one that has no journal. The Machine has no id yet.
func (r restartable) restart() {
	r.machine.Spec.ProviderID = ""
	r.provider = gardener.NewProvider(r.StartAnother(r.t).Client, gardener.WithControlCluster(r.store))
}

func startHidingCloud(t *testing.T) cloud {
	c := startCloud(t)
	c.configure(object{"hide_time": "1h"})
	return c
}

func TestAfterARestartACreateOfAnotherSpecWaits(t *testing.T) {
	for name, change := range map[string]func(restartable){
		"class":           func(r restartable) { r.class = newClass("pool", object{"machineType": "m5.xlarge"}) },
		"key-removed":     func(r restartable) { r.class = newClass("pool", object{"blockDevices": nil}) },
		"bootstrap-token": func(r restartable) { r.secret.Data["userData"] = []byte("join with another token") },
		"placement":       func(r restartable) { annotate(r.machine, `{"groupName": "spread"}`) },
		"damaged-record":  func(r restartable) { r.store.machine.Annotations[sentSpec] += " yesterday" },
	} {
		t.Run(name, func(t *testing.T) {
			r := startHidingCloud(t).restartable(name)
			must(t, r.create())
			launched := r.machine.Spec.ProviderID
			change(r)
			// The second process records the new spec, and the third must still know of the first.
			for range 2 {
				r.restart()
				wantCode(t, r.create(), codes.Unavailable, "LaunchUnsettled")
			}
			r.wantLive(launched)
		})
	}
}

func TestAfterARestartACreateOfTheSameSpecGetsItsHiddenVmAtOnce(t *testing.T) {
	r := startHidingCloud(t).restartable("worker-0")
	must(t, r.create())
	launched, unchanged := r.machine.Spec.ProviderID, r.class

	r.restart()
	r.class = newClass("pool", object{"machineType": "m5.xlarge"})
	wantCode(t, r.create(), codes.Unavailable, "LaunchUnsettled")
	r.class = unchanged
	must(t, r.create())

	r.restart()
	must(t, r.create())
	r.wantLive(launched)
}

func TestAfterARestartACreateDoesNotWaitForASpecThatLaunchedNothing(t *testing.T) {
	r := startCloud(t).restartable("worker-0")
	r.class = newClass("pool", object{"iam": object{"name": "absent"}})
	wantCode(t, r.create(), codes.Aborted, "InstanceProfileNotFound")
	r.class = newClass("pool", nil)
	must(t, r.create())
	if record := r.store.machine.Annotations[sentSpec]; record == "" || strings.Contains(record, " ") {
		t.Errorf("the record is %q, want a hash and no time", record)
	}
}

func TestAfterARestartACreateDoesNotWaitForASpecThatWasSentLongAgo(t *testing.T) {
	r := startHidingCloud(t).restartable("worker-0")
	must(t, r.create())
	r.store.machine.Annotations[sentSpec] += " " + time.Now().Add(-6*time.Minute).Format(time.RFC3339)
	r.restart()
	must(t, r.create())
}

func TestWithoutAControlClusterACreateWaitsAfterARestart(t *testing.T) {
	r := startCloud(t).restartable("worker-0")
	r.provider = gardener.NewProvider(r.Client)
	wantCode(t, r.create(), codes.Unavailable, "LaunchUnsettled")
}

func TestALaunchThatCannotBeRecordedIsNotSent(t *testing.T) {
	r := startCloud(t).restartable("worker-0")
	r.store.patchError = errors.New("etcdserver: request timed out")
	wantCode(t, r.create(), codes.Unavailable, "request timed out")
	r.store.patchError, r.store.machine.UID, r.store.machine.ResourceVersion = nil, "another", "later"
	wantCode(t, r.create(), codes.Unavailable, "another Machine")
	r.wantLive()
}

func TestTheMachineControllerGetsTheRecordedMachineOnlyIfItsOwnWasCurrent(t *testing.T) {
	r := startCloud(t).restartable("worker-0")
	create := func() *v1alpha1.Machine {
		request := &driver.CreateMachineRequest{Machine: r.machine, MachineClass: r.class, Secret: r.secret}
		_, err := r.provider.CreateMachine(t.Context(), request)
		must(t, err)
		return request.Machine
	}
	if got := create(); got.ResourceVersion != r.store.machine.ResourceVersion || got.Annotations[sentSpec] == "" {
		t.Errorf("its next write would conflict: %v", got.ObjectMeta)
	}
	if r.machine.Annotations != nil {
		t.Error("its cached Machine was changed")
	}
	r.secret.Data["userData"] = []byte("join with another token")
	if got := create(); got != r.machine {
		t.Errorf("its next write would not conflict: %v", got.ObjectMeta)
	}
}

func TestAfterARestartADeleteWaitsForAVmThatMayBeHidden(t *testing.T) {
	cloud := startCloud(t)
	wantCode(t, cloud.restartable("no-id").delete(), codes.Unavailable, "LaunchUnsettled")

	withID := func(name string, storedAgo time.Duration) restartable {
		r := cloud.restartable(name)
		r.machine.Spec.ProviderID = "aws:///us-east-1/i-0123456789abcdef0"
		edit(r.machine, "providerID", storedAgo)
		return r
	}
	wantCode(t, withID("new-id", time.Minute).delete(), codes.Unavailable, "VmNotVisible")
	must(t, withID("old-id", 9*time.Minute).delete())
}

func TestTheProviderTellsADriverWithoutItsJournalOfAHiddenLaunch(t *testing.T) {
	c := startCloud(t).calls(nil)
	// The provider runs on, while its calls go to whichever driver is current.
	current := dialConnection(t, c.Address)
	client, err := vmdriver.Dial(c.Address, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return current.Invoke(ctx, method, request, reply, options...)
		}))
	must(t, err)
	defer client.Close()
	c.provider = gardener.NewProvider(client)
	loseReply(c)
	current = dialConnection(t, c.StartAnother(t).Address)

	unchanged := c.class
	c.class = newClass("pool", object{"machineType": "m5.xlarge"})
	for range 5 {
		wantCode(t, c.create(), codes.Unavailable, "LaunchUnsettled")
	}
	wantCode(t, c.delete(), codes.Unavailable, "LaunchUnsettled")

	c.class = unchanged
	must(t, c.create())
	c.wantLive(c.machine.Spec.ProviderID)
}

func dialConnection(t *testing.T, address string) *grpc.ClientConn {
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}
