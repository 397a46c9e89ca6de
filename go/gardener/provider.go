// Package gardener is a provider for Gardener's machine-controller-manager, served by vmdriver.
package gardener

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// The machine controller sets no deadline of its own.
const callTimeout = 2 * time.Minute

// NewProvider returns a provider that takes the place of Gardener's own for AWS. It counts its calls
// in the machine controller's mcm_cloud_api metrics.
func NewProvider(client *vmdriver.Client, options ...Option) driver.Driver {
	p := provider{meteredClient{client}, newHistory(), cache.NewExpiring()}
	for _, option := range options {
		option(&p)
	}
	return meteredProvider{p}
}

// Option is a setting for [NewProvider].
type Option func(*provider)

// WithControlCluster lets the provider record on each Machine which spec it sends. It needs the rights
// to get and patch Machines.
//
// Without it the provider assumes after a restart that the spec has changed. A Machine whose create was
// under way may then wait for the driver's visibility window.
func WithControlCluster(machines machineclient.MachinesGetter) Option {
	return func(p *provider) { p.history.machines = machines }
}

type provider struct {
	client  meteredClient
	history *history
	// rejected holds the provider id of each VM that the machine controller has tried to delete while
	// keeping its Machine, by the Machine's UID.
	rejected *cache.Expiring
}

// DeleteMachine terminates the VM, and fails for as long as EC2 may be hiding one.
func (p provider) DeleteMachine(ctx context.Context, req *driver.DeleteMachineRequest) (*driver.DeleteMachineResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response := &driver.DeleteMachineResponse{}
	if req.Machine.DeletionTimestamp == nil {
		p.rejected.Set(req.Machine.UID, req.Machine.Spec.ProviderID, rememberCreatesFor)
	}

	class, err := p.readClass(ctx, req.MachineClass, req.Secret)
	if err != nil {
		return response, machineError(err)
	}
	return response, machineError(p.terminate(ctx, class, req.Machine))
}

func (p provider) terminate(ctx context.Context, class *class, machine *v1alpha1.Machine) error {
	scope, err := p.scopeOf(ctx, class, machine)
	if err != nil {
		return err
	}
	request := &vmdriverv1.DeleteVmRequest{
		Scope:          scope,
		Name:           machine.Name,
		ProviderId:     machine.Spec.ProviderID,
		LastCreateTime: p.history.lastCreate(machine),
		AllowForeign:   true, // Gardener's own provider may have launched it.
	}
	_, err = p.client.DeleteVm(ctx, request)
	if request.ProviderId != "" {
		return err
	}
	if vmdriver.HasReason(err, vmdriver.ReasonDuplicateVms) {
		// Gardener's own provider leaves duplicates behind, and deletes them all with the Machine.
		err = p.terminateEach(ctx, request)
	}
	if vmdriver.HasReason(err, vmdriver.ReasonVmNotOwned) {
		return nil
	}
	return err
}

func (p provider) terminateEach(ctx context.Context, byName *vmdriverv1.DeleteVmRequest) error {
	vms, err := p.client.ListAllVms(ctx, &vmdriverv1.ListVmsRequest{Scope: byName.Scope})
	if err != nil {
		return err
	}
	for _, vm := range vms {
		if vm.Name != byName.Name {
			continue
		}
		byID := &vmdriverv1.DeleteVmRequest{Scope: byName.Scope, Name: vm.Name, ProviderId: vm.ProviderId}
		if _, err := p.client.DeleteVm(ctx, byID); err != nil {
			return err
		}
	}
	// A listing can miss a VM, so a delete by name checks that none is left.
	_, err = p.client.DeleteVm(ctx, byName)
	return err
}

// ListMachines feeds the sweep, which deletes each listed VM whose id is on no Machine.
func (p provider) ListMachines(ctx context.Context, req *driver.ListMachinesRequest) (*driver.ListMachinesResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	class, err := p.readClass(ctx, req.MachineClass, req.Secret)
	if err != nil {
		return nil, machineError(err)
	}
	vms, err := p.client.ListAllVms(ctx, &vmdriverv1.ListVmsRequest{Scope: class.scope})
	if err != nil {
		return nil, machineError(err)
	}
	names := make(map[string]string, len(vms))
	for _, vm := range vms {
		if len(validation.IsDNS1123Subdomain(vm.Name)) > 0 {
			klog.V(2).Infof("Sparing %s: its name %q cannot be a Machine's", vm.InstanceId, vm.Name)
		} else if !isDead(vm) {
			id, _, _ := class.identify(vm)
			names[id] = vm.Name
		}
	}
	return &driver.ListMachinesResponse{MachineList: names}, nil
}

// GetVolumeIDs picks out the EBS volumes, whose detachment a drain waits for.
func (provider) GetVolumeIDs(_ context.Context, req *driver.GetVolumeIDsRequest) (*driver.GetVolumeIDsResponse, error) {
	var ids []string
	for _, volume := range req.PVSpecs {
		switch {
		case volume == nil:
		case volume.AWSElasticBlockStore != nil:
			// "aws://<zone>/<id>", "aws:///<id>" or the id alone.
			path := strings.TrimSuffix(volume.AWSElasticBlockStore.VolumeID, "/")
			if id := lastSegment(path); strings.HasPrefix(id, "vol-") {
				ids = append(ids, id)
			} else {
				klog.Warningf("Ignoring the volume %q: it has no EBS volume id", path)
			}
		case volume.CSI != nil && volume.CSI.Driver == "ebs.csi.aws.com" && volume.CSI.VolumeHandle != "":
			ids = append(ids, volume.CSI.VolumeHandle)
		}
	}
	return &driver.GetVolumeIDsResponse{VolumeIDs: ids}, nil
}

// identify names a VM as Gardener does. The id has the region where the driver's has the zone, and
// the sweep compares ids as strings.
func (c *class) identify(vm *vmdriverv1.Vm) (providerID, nodeName string, addresses []corev1.NodeAddress) {
	for _, address := range vm.Addresses {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeAddressType(address.Type), Address: address.Address})
	}
	return fmt.Sprintf("aws:///%s/%s", c.scope.Region, vm.InstanceId), vm.NodeName, addresses
}

func isDead(vm *vmdriverv1.Vm) bool {
	return vm.State == vmdriverv1.VmState_VM_STATE_TERMINATING || vm.State == vmdriverv1.VmState_VM_STATE_TERMINATED
}

func lastSegment(path string) string {
	return path[strings.LastIndex(path, "/")+1:]
}
