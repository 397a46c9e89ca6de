package gardener

// Release 0.1.0 converted a few classes to other specs, and so launched their VMs under other client
// tokens. If it was ended in the middle of such a launch, nothing on the Machine says so, EC2 may
// still hide the VM, and today's token would launch a second one. So for those classes a Machine that
// an earlier process had begun on waits for the driver's visibility window, counted from the takeover.

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// Under leader election the earlier process works on after this one has started. At the default
// settings it has stopped at least this long before this one leads.
const leaderlessTime = 5 * time.Second

// Release 0.1.0 sent these keys of a class even where Gardener ignores them.
var formerlySentKeys = []string{"primaryIpv6", "virtualName", "noDevice"}

// newTakeoverClock returns a function that gives a time after which no earlier process has acted.
// Its first call has to come with the machine controller's first.
func newTakeoverClock() func() time.Time {
	started := time.Now()
	return sync.OnceValue(func() time.Time {
		return time.Now().Add(-min(time.Since(started), leaderlessTime))
	})
}

func (p provider) mayHaveLaunchUnderOldToken(class *class, machine *v1alpha1.Machine) bool {
	begun := begunAt(machine)
	// Kubernetes keeps whole seconds.
	return !begun.IsZero() && begun.Before(p.takeoverTime().Truncate(time.Second)) && class.wasConvertedDifferently(machine)
}

// begunAt returns when a machine controller put its finalizer on the Machine, which it does before
// any launch. Where the API server has not recorded that, it returns the Machine's creation.
func begunAt(machine *v1alpha1.Machine) time.Time {
	for _, write := range machine.ManagedFields {
		if write.Time != nil && write.FieldsV1 != nil && bytes.Contains(write.FieldsV1.Raw, []byte(`"f:finalizers"`)) {
			return write.Time.Time
		}
	}
	return machine.CreationTimestamp.Time
}

func (c *class) wasConvertedDifferently(machine *v1alpha1.Machine) bool {
	// The release applied the annotation beside an empty placement too.
	if proto.Equal(c.spec.Placement, &vmdriverv1.Placement{}) && annotatedPlacement(machine) != "" {
		return true
	}
	return slices.ContainsFunc(c.notes, func(note *vmdriverv1.ConversionNote) bool {
		key := note.Path[strings.LastIndex(note.Path, ".")+1:]
		// One release dropped the price beside instanceMarketOptions, and only then has it a note.
		return key == "spotPrice" || slices.Contains(formerlySentKeys, key) && strings.HasPrefix(note.Message, "ignored")
	})
}

// later takes nil for the earliest time.
func later(a, b *timestamppb.Timestamp) *timestamppb.Timestamp {
	if a.AsTime().After(b.AsTime()) {
		return a
	}
	return b
}
