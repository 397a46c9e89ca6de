package gardener_test

import (
	"context"
	"encoding/json"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// machineStore serves one Machine, as the control cluster would.
type machineStore struct {
	machineclient.MachineInterface
	machine    *v1alpha1.Machine
	patchError error
}

func (s *machineStore) Machines(string) machineclient.MachineInterface { return s }

func (s *machineStore) Get(context.Context, string, metav1.GetOptions) (*v1alpha1.Machine, error) {
	return s.machine.DeepCopy(), nil
}

func (s *machineStore) Patch(_ context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1alpha1.Machine, error) {
	if s.patchError != nil {
		return nil, s.patchError
	}
	// Decoding into an object merges maps, as a merge patch does.
	err := json.Unmarshal(patch, s.machine)
	s.machine.ResourceVersion += "+"
	return s.machine.DeepCopy(), err
}
