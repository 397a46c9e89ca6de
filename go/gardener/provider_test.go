package gardener_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmdriver.invalid/vmdriver/gardener"
)

func TestLifeOfAMachine(t *testing.T) {
	c := startCloud(t).calls(object{"tags": object{clusterTag: "1", roleTag: "1", "${A}": "${B:=5} $${C}"}})
	annotate(c.machine, `{"groupName": "spread"}`)
	wantCode(t, c.status(), codes.NotFound, "")
	must(t, c.create())
	id := c.machine.Spec.ProviderID
	c.wantLive(id)

	vm := c.live()[id]
	if vm.Tags[clusterTag] != "1" || vm.Tags[roleTag] != "1" || vm.Tags["Name"] != "worker-0" || vm.Tags["${A}"] != "${B:=5} $${C}" {
		t.Errorf("tags: %v", vm.Tags)
	}
	if vm.Parameters["UserData"] != fmt.Sprintf("sha256:%x", sha256.Sum256(c.secret.Data["userData"])) || vm.Parameters["Placement.GroupName"] != "spread" {
		t.Errorf("launched with %v", vm.Parameters)
	}

	must(t, c.settle())
	found, err := c.get()
	if err != nil || found.ProviderID != id || !strings.HasSuffix(found.NodeName, ".ec2.internal") || len(found.Addresses) == 0 {
		t.Errorf("found %v, %v", found, err)
	}

	must(t, c.delete())
	must(t, c.delete())
	c.wantLive()
	wantCode(t, c.status(), codes.FailedPrecondition, "is terminated")
	// Much later, EC2 has forgotten the VM and the provider its create.
	c.machine.Spec.ProviderID, c.provider = "aws:///us-east-1/i-0123456789abcdef0", gardener.NewProvider(c.Client)
	wantCode(t, c.status(), codes.FailedPrecondition, "is terminated")
	c.machine.DeletionTimestamp = new(metav1.Now())
	wantCode(t, c.status(), codes.NotFound, "")
}

func TestAVmOfGardenersOwnProviderIsInitializedAndDeleted(t *testing.T) {
	c := startCloud(t).calls(object{"srcAndDstChecksEnabled": false})
	id := c.seed("worker-0")

	found, err := c.get()
	wantCode(t, err, codes.Uninitialized, "")
	if found.ProviderID != id || found.NodeName == "" {
		t.Fatalf("found %v", found)
	}
	must(t, c.initialize()) // With no provider id, as after a failed update of the Machine.
	must(t, c.status())
	c.wantLive(id)
	if c.live()[id].Interfaces[0].SourceDestCheck {
		t.Error("the source and destination check is still on")
	}
	must(t, c.delete())
	c.wantLive()
}

func TestAVmOfGardenersOwnProviderIsFoundByNameAlone(t *testing.T) {
	c := startCloud(t).calls(nil)
	id := c.seed("worker-0")
	must(t, c.create())
	if c.machine.Spec.ProviderID != id {
		t.Errorf("the create gave %s, want %s", c.machine.Spec.ProviderID, id)
	}
	c.machine.Spec.ProviderID = ""
	must(t, c.delete())
	c.wantLive()
}

func TestInitializeLaunchesNothing(t *testing.T) {
	c := startCloud(t).calls(nil)
	wantCode(t, c.initialize(), codes.NotFound, "")
	c.wantLive()
}

func TestDuplicatesAreOutOfRangeAndGoWithTheMachine(t *testing.T) {
	c := startCloud(t).calls(nil)
	c.seed("worker-0")
	c.seed("worker-0")
	other := c.seed("worker-1")
	wantCode(t, c.status(), codes.OutOfRange, "DuplicateVms")
	wantCode(t, c.create(), codes.OutOfRange, "DuplicateVms")
	c.machine.DeletionTimestamp = new(metav1.Now())
	wantCode(t, c.status(), codes.NotFound, "DuplicateVms")
	must(t, c.delete())
	c.wantLive(other)
}

func TestAVmOfAnotherRoleIsNeverTouched(t *testing.T) {
	c := startCloud(t).calls(nil)
	namesake := c.seed("worker-0", clusterTag, "kubernetes.io/role/master")
	wantCode(t, c.create(), codes.FailedPrecondition, "VmNotOwned")

	c.machine.DeletionTimestamp = new(metav1.Now())
	wantCode(t, c.status(), codes.NotFound, "")
	must(t, c.delete())
	c.machine.Spec.ProviderID = namesake
	wantCode(t, c.delete(), codes.FailedPrecondition, "VmNotOwned")
	c.wantLive(namesake)
}

func TestTheListHasOnlyWhatTheSweepMayJudge(t *testing.T) {
	c := startCloud(t).calls(nil)
	c.configure(object{"max_page": 2})
	c.seedBystanders()
	c.Control(t, "POST", "vms/"+instanceID(c.seed("dead")), `"terminate"`, nil)
	must(t, c.create())
	want := map[string]string{c.machine.Spec.ProviderID: "worker-0", c.seed("old-0"): "old-0", c.seed("old-1"): "old-1"}
	if listed, err := c.list(); !maps.Equal(listed, want) {
		t.Errorf("listed %v, %v; want %v", listed, err, want)
	}

	c.class = newClass("no-role", object{"tags": object{clusterTag: "1"}})
	_, err := c.list()
	wantCode(t, err, codes.InvalidArgument, "kubernetes.io/role/")
}

// loseReply has a create launch a VM that stays hidden, and fail.
func loseReply(c *calls) {
	c.configure(object{"hide_time": "1h"})
	c.inject(object{"action": "RunInstances", "times": nil, "after_acting": true, "effect": "disconnect"})
	wantCode(c.t, c.create(), codes.Unavailable, "")
	c.Control(c.t, "DELETE", "faults", "", nil)
}

func TestALostReplyIsSettledByTheNextCreate(t *testing.T) {
	c := startCloud(t).calls(nil)
	loseReply(c)
	wantCode(t, c.status(), codes.NotFound, "")
	must(t, c.create())
	c.wantLive(c.machine.Spec.ProviderID)
}

func TestARefusedCreateHoldsNothingBack(t *testing.T) {
	c := startCloud(t).calls(object{"iam": object{"name": "absent"}})
	c.machine.CreationTimestamp = metav1.Now()
	wantCode(t, c.create(), codes.Aborted, "InstanceProfileNotFound")
	c.class = newClass("pool", nil)
	must(t, c.create())
}

func TestTheUIDTellsNamesakesApart(t *testing.T) {
	c := startCloud(t).calls(nil)
	hashes := map[string]bool{}
	for _, suffix := range []string{"-first", "-second"} {
		c.machine = newMachine("worker-0")
		c.machine.UID += types.UID(suffix)
		must(t, c.create())
		hashes[c.live()[c.machine.Spec.ProviderID].Tags["vmdriver:spec"]] = true
		must(t, c.delete())
	}
	if len(hashes) != 2 {
		t.Errorf("both were launched as %v", hashes)
	}
}

func TestGetVolumeIDs(t *testing.T) {
	inTree := func(id string) *corev1.PersistentVolumeSpec {
		source := &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id}
		return &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{AWSElasticBlockStore: source}}
	}
	csi := func(driver, handle string) *corev1.PersistentVolumeSpec {
		source := &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}
		return &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}}
	}
	got, err := gardener.NewProvider(nil).GetVolumeIDs(t.Context(), &driver.GetVolumeIDsRequest{PVSpecs: []*corev1.PersistentVolumeSpec{
		inTree("aws://us-east-1a/vol-1"), inTree("aws:///vol-2"), inTree("vol-3"), csi("ebs.csi.aws.com", "vol-4"),
		inTree("aws://us-east-1a/"), csi("efs.csi.aws.com", "fs-1"), csi("ebs.csi.aws.com", ""), {}, nil,
	}})
	if err != nil || !slices.Equal(got.VolumeIDs, []string{"vol-1", "vol-2", "vol-3", "vol-4"}) {
		t.Errorf("got %v, %v", got, err)
	}
}
