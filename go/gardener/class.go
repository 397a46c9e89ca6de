package gardener

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

const (
	clusterTagPrefix = "kubernetes.io/cluster/"
	roleTagText      = "kubernetes.io/role/"
	userDataKey      = "userData"
)

// class is a MachineClass and its Secret in the driver's terms.
type class struct {
	name     string
	scope    *vmdriverv1.Scope
	spec     *vmdriverv1.VmSpec
	notes    []*vmdriverv1.ConversionNote
	userData []byte
}

// readClass has the driver convert the class. It requires only a valid scope, so that a class that
// can no longer launch VMs still has its existing ones found and deleted.
func (p provider) readClass(ctx context.Context, source *v1alpha1.MachineClass, secret *corev1.Secret) (*class, error) {
	p.history.takeover() // Records the time, if this is the machine controller's first call.
	if source.Provider != "AWS" && source.Provider != "" {
		return nil, refuse(codes.InvalidArgument, "MachineClass %s is for the provider %q, not AWS", source.Name, source.Provider)
	}
	manifest, err := json.Marshal(map[string]any{
		"apiVersion":   v1alpha1.SchemeGroupVersion.String(),
		"kind":         "MachineClass",
		"metadata":     map[string]string{"name": source.Name},
		"provider":     "AWS",
		"providerSpec": source.ProviderSpec,
	})
	if err != nil {
		return nil, refuse(codes.InvalidArgument, "MachineClass %s: providerSpec: %v", source.Name, err)
	}
	// In a class that is in the cluster, "${NAME}" is text and no variable.
	manifest = bytes.ReplaceAll(manifest, []byte("${"), []byte("$${"))

	converted, err := p.client.ConvertSpecs(ctx, &vmdriverv1.ConvertSpecsRequest{Manifests: manifest})
	if err != nil {
		return nil, err
	}
	if len(converted.Specs) != 1 || converted.Specs[0].Spec == nil {
		return nil, refuse(codes.InvalidArgument, "MachineClass %s describes no VM", source.Name)
	}
	result := converted.Specs[0]
	if lacking := missingFromScope(result.Scope); lacking != "" {
		return nil, refuse(codes.InvalidArgument, "MachineClass %s: providerSpec needs %s", source.Name, lacking)
	}
	if secret == nil {
		secret = &corev1.Secret{}
	}
	if result.Scope.Credentials, err = readCredentials(secret.Data); err != nil {
		return nil, err
	}
	return &class{source.Name, result.Scope, result.Spec, result.Notes, secret.Data[userDataKey]}, nil
}

// isRoleTag allows text before the role, such as "node.kubernetes.io/role/x", as Gardener does.
func isRoleTag(key string) bool {
	return strings.Contains(key, roleTagText)
}

func missingFromScope(scope *vmdriverv1.Scope) string {
	switch {
	case scope.GetRegion() == "":
		return "a region"
	case scope.GetCluster() == "":
		return "a tag " + clusterTagPrefix + "<cluster>"
	case !slices.ContainsFunc(slices.Collect(maps.Keys(scope.Tags)), isRoleTag):
		// Without a role tag, the sweep for orphans would delete the cluster's bastions and control plane.
		return "a tag " + roleTagText + "<role>"
	}
	return ""
}

func (c *class) createRequest(machine *v1alpha1.Machine) (*vmdriverv1.CreateVmRequest, error) {
	var blocking []string
	for _, note := range c.notes {
		if note.Blocking {
			blocking = append(blocking, note.Path+": "+note.Message)
		} else {
			klog.V(3).Infof("MachineClass %s: %s: %s", c.name, note.Path, note.Message)
		}
	}
	if blocking != nil {
		return nil, refuse(codes.InvalidArgument, "MachineClass %s: %s", c.name, strings.Join(blocking, "; "))
	}
	if len(c.userData) == 0 {
		return nil, refuse(codes.InvalidArgument, "the Secret of MachineClass %s needs userData", c.name)
	}

	spec := proto.CloneOf(c.spec)
	spec.UserData = c.userData
	if annotation := annotatedPlacement(machine); annotation != "" && spec.Placement == nil {
		var err error
		if spec.Placement, err = readPlacement(annotation); err != nil {
			return nil, refuse(codes.InvalidArgument, "the annotation %s: %v", placementAnnotation, err)
		}
	}
	return &vmdriverv1.CreateVmRequest{Scope: c.scope, Name: machine.Name, Uid: string(machine.UID), Spec: spec}, nil
}

// finishRequest asks for the steps that follow the launch of vm, which was found in scope. It names
// the VM, so it launches nothing and its spec need not be the one that was launched.
func (c *class) finishRequest(machine *v1alpha1.Machine, vm *vmdriverv1.Vm, scope *vmdriverv1.Scope) (*vmdriverv1.CreateVmRequest, error) {
	request, err := c.createRequest(machine)
	if err != nil {
		return nil, err
	}
	request.Scope, request.ProviderId = scope, vm.ProviderId
	if request.Spec.GetSourceDestCheck() {
		// Gardener never turns the check on: whoever turned it off, such as a network plugin, needs it off.
		request.Spec.SourceDestCheck = nil
	}
	if scope != c.scope {
		// The driver refuses a spec that is tagged for a cluster that the scope does not name.
		maps.DeleteFunc(request.Spec.Tags, func(key, _ string) bool { return strings.HasPrefix(key, clusterTagPrefix) })
	}
	return request, nil
}

// isInitialized says whether the steps that follow a launch are done.
func (c *class) isInitialized(vm *vmdriverv1.Vm) bool {
	isCheckStillOn := c.spec.SourceDestCheck != nil && !*c.spec.SourceDestCheck && vm.GetSourceDestCheck()
	prefixes := 0
	for _, nic := range c.spec.NetworkInterfaces {
		prefixes += int(nic.GetIpv6PrefixCount())
	}
	return !isCheckStillOn && len(vm.Ipv6Prefixes) >= prefixes
}
