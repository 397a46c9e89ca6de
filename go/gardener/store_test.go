package gardener_test

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	patched := s.machine.DeepCopy()
	if err := json.Unmarshal(patch, patched); err != nil {
		return nil, err
	}
	if patched.ResourceVersion != s.machine.ResourceVersion {
		return nil, apierrors.NewConflict(v1alpha1.Resource("machines"), patched.Name, errors.New("it has been modified"))
	}
	patched.ResourceVersion += "+"
	s.machine = patched
	return patched.DeepCopy(), nil
}
