package gardener

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// find returns the Machine's VM, and the scope that has it. If the error is that the VM is hidden or
// that two VMs have the name, it returns the scope that gave that error.
func (p provider) find(ctx context.Context, class *class, machine *v1alpha1.Machine) (*vmdriverv1.Vm, *vmdriverv1.Scope, error) {
	var missingFrom *vmdriverv1.Scope
	var whyMissing error
	for _, scope := range class.scopes() {
		found, err := p.client.GetVm(ctx, &vmdriverv1.GetVmRequest{
			Scope:          scope,
			Name:           machine.Name,
			ProviderId:     machine.Spec.ProviderID,
			LastCreateTime: p.history.lastCreate(machine),
			AllowForeign:   true, // Gardener's own provider may have launched it.
		})
		if scope != class.scope && err != nil && vmdriver.AsError(err).Field == "scope.cluster" {
			continue // A further cluster tag need not hold a valid cluster name.
		}
		if !isMissing(err) {
			return found.GetVm(), scope, err
		}
		// Report "not found" only if no scope may have a hidden VM.
		if whyMissing == nil || mayBeHidden(err) && !mayBeHidden(whyMissing) {
			missingFrom, whyMissing = scope, err
		}
	}
	return nil, missingFrom, whyMissing
}

// scopeOf returns the scope in which to delete the Machine's VM. Most classes have only one, and
// then it makes no call.
func (p provider) scopeOf(ctx context.Context, class *class, machine *v1alpha1.Machine) (*vmdriverv1.Scope, error) {
	if len(class.scopes()) == 1 {
		return class.scope, nil
	}
	_, scope, err := p.find(ctx, class, machine)
	if isMissing(err) || vmdriver.HasReason(err, vmdriver.ReasonDuplicateVms) {
		return scope, nil
	}
	return scope, err
}

// scopes lists where a Machine's VM can be. A new VM gets all of the class's cluster and role tags,
// but an older one lacks any that were added since. So, as for Gardener's own provider, one cluster
// tag and one role tag are enough.
func (c *class) scopes() []*vmdriverv1.Scope {
	scopes := []*vmdriverv1.Scope{c.scope}
	if len(c.scope.Tags) == 1 {
		return scopes
	}
	clusters, roles := []string{c.scope.Cluster}, []string{}
	for _, key := range slices.Sorted(maps.Keys(c.scope.Tags)) {
		if cluster, isCluster := strings.CutPrefix(key, clusterTagPrefix); isCluster {
			clusters = append(clusters, cluster)
		} else {
			roles = append(roles, key)
		}
	}
	for _, cluster := range clusters {
		for _, role := range roles {
			scopes = append(scopes, &vmdriverv1.Scope{
				Region: c.scope.Region, Credentials: c.scope.Credentials, Cluster: cluster, Tags: map[string]string{role: ""},
			})
		}
	}
	return scopes
}

// isMissing says whether a look-up worked, and showed no VM of the scope.
func isMissing(err error) bool {
	return mayBeHidden(err) || vmdriver.HasReason(err, vmdriver.ReasonVmNotFound) || vmdriver.HasReason(err, vmdriver.ReasonVmNotOwned)
}

// mayBeHidden says whether the error is that EC2 does not show a new VM yet.
func mayBeHidden(err error) bool {
	return vmdriver.HasReason(err, vmdriver.ReasonLaunchUnsettled) || vmdriver.HasReason(err, vmdriver.ReasonVmNotVisible)
}
