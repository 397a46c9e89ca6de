package gardener_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/gardener"
	"vmdriver.invalid/vmdriver/vmdrivertest"
)

// calls makes the provider's calls for one Machine, and keeps what the machine controller would.
type calls struct {
	cloud
	provider driver.Driver
	machine  *v1alpha1.Machine
	class    *v1alpha1.MachineClass
	secret   *corev1.Secret
}

func (c cloud) calls(changes object) *calls {
	return &calls{c, gardener.NewProvider(c.Client), newMachine("worker-0"), newClass("pool", changes), keySecret(vmdrivertest.SecretAccessKey)}
}

func (c *calls) create() error {
	response, err := c.provider.CreateMachine(c.t.Context(), &driver.CreateMachineRequest{Machine: c.machine, MachineClass: c.class, Secret: c.secret})
	if err == nil {
		c.machine.Spec.ProviderID = response.ProviderID
		c.machine.Labels = map[string]string{v1alpha1.NodeLabelKey: response.NodeName}
	}
	return err
}

func (c *calls) initialize() error {
	_, err := c.provider.InitializeMachine(c.t.Context(), &driver.InitializeMachineRequest{Machine: c.machine, MachineClass: c.class, Secret: c.secret})
	return err
}

func (c *calls) get() (*driver.GetMachineStatusResponse, error) {
	return c.provider.GetMachineStatus(c.t.Context(), &driver.GetMachineStatusRequest{Machine: c.machine, MachineClass: c.class, Secret: c.secret})
}

func (c *calls) status() error {
	_, err := c.get()
	return err
}

// settle repeats the creation flow of a Machine that has a VM, until it succeeds or shows a failure.
func (c *calls) settle() error {
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		err := c.status()
		if parsed, _ := status.FromError(err); err == nil || parsed.Code() != codes.Uninitialized {
			return err
		}
		if err := c.initialize(); err != nil {
			return err
		}
	}
	c.t.Fatal("the Machine is still Uninitialized")
	return nil
}

// vm is the Machine's VM as the cloud has it.
func (c *calls) vm() cloudVm {
	return c.live()[c.machine.Spec.ProviderID]
}

// alterVms changes each VM that the driver returns, for states that the mock cloud cannot be put in.
func (c *calls) alterVms(alter func(method string, vm *vmdriverv1.Vm)) {
	client, err := vmdriver.Dial(c.Address, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			err := invoke(ctx, method, request, reply, conn, options...)
			if reply, hasVm := reply.(interface{ GetVm() *vmdriverv1.Vm }); hasVm && err == nil {
				alter(method, reply.GetVm())
			}
			return err
		}))
	must(c.t, err)
	c.t.Cleanup(func() { _ = client.Close() })
	c.provider = gardener.NewProvider(client)
}

func (c *calls) delete() error {
	_, err := c.provider.DeleteMachine(c.t.Context(), &driver.DeleteMachineRequest{Machine: c.machine, MachineClass: c.class, Secret: c.secret})
	return err
}

func (c *calls) list() (map[string]string, error) {
	response, err := c.provider.ListMachines(c.t.Context(), &driver.ListMachinesRequest{MachineClass: c.class, Secret: c.secret})
	if err != nil {
		return nil, err
	}
	return response.MachineList, nil
}

// wantCode reads the error as the machine controller does: from its text.
func wantCode(t testing.TB, err error, code codes.Code, mention string) {
	t.Helper()
	parsed, ok := status.FromError(err)
	if err == nil || !ok || parsed.Code() != code || !strings.Contains(parsed.Message(), mention) {
		t.Fatalf("got %v, want %v about %q", err, code, mention)
	}
}
