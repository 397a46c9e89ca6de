package gardener

// This file works out last_create_time, which keeps a driver that has lost its journal from doubling
// or missing a VM that EC2 still hides.
//
// The provider has no disk, and the machine controller stores a provider's state only after some
// failures. So the provider remembers its own creates in memory. Those of an earlier process began
// before this one took over, and matter to a create only if they had another spec. Each process leaves
// that on the Machine for the next: see sent.go.

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// Under leader election the earlier process works on after this one has started. At the default
	// settings it has stopped at least this long before this one leads.
	leaderlessTime = 5 * time.Second
	// Far longer than EC2 hides a VM.
	rememberCreatesFor = 6 * time.Hour
)

// history knows when a Machine's earlier creates may have begun. A zero time stands for no create.
type history struct {
	// takeover returns a time after which no earlier process has acted. Its first call has to come
	// with the machine controller's first.
	takeover func() time.Time
	// known holds the creates of each Machine that this process has begun to create, by its UID.
	known *cache.Expiring
	// Without machines, no spec is recorded for the next process, and none is known of the last.
	machines machineclient.MachinesGetter
}

// creates describes the creates of one Machine that did not definitely fail.
type creates struct {
	latestSpec          string
	latest              time.Time
	latestOfAnotherSpec time.Time
}

func (c creates) latestExcept(spec string) time.Time {
	if spec == c.latestSpec {
		return c.latestOfAnotherSpec
	}
	return c.latest
}

func newHistory() *history {
	started := time.Now()
	takeover := func() time.Time { return time.Now().Add(-min(time.Since(started), leaderlessTime)) }
	return &history{takeover: sync.OnceValue(takeover), known: cache.NewExpiring()}
}

// createsOf returns what this process remembers of the Machine's creates. If that is nothing, it
// returns inherited.
func (h *history) createsOf(machine *v1alpha1.Machine, inherited creates) creates {
	if known, isKnown := h.known.Get(machine.UID); isKnown {
		return known.(creates)
	}
	return inherited
}

// begin has to succeed before a create of this spec is sent. It returns the create's last_create_time,
// and the Machine for the machine controller to go on with.
//
// An earlier create of the same spec does not count: it had the same client token, so EC2 answers this
// create with its VM.
func (h *history) begin(ctx context.Context, machine *v1alpha1.Machine, spec string) (*timestamppb.Timestamp, *v1alpha1.Machine, error) {
	var before creates
	if h.machines == nil {
		before = h.createsOf(machine, creates{latest: h.inheritedUntil(machine)})
	} else {
		var err error
		machine, err = updateSentSpec(ctx, h.machines.Machines(machine.Namespace), machine, func(stored sentSpec) sentSpec {
			before = h.createsOf(machine, stored.creates(h.takeover()))
			return sentSpec{hash: spec, anotherSentAt: before.latestExcept(spec)}
		})
		if err != nil {
			return nil, nil, refuse(codes.Unavailable, "the launch was not sent, since it cannot be recorded on the Machine: %s", withoutBlame(err.Error()))
		}
	}
	h.known.Set(machine.UID, before, rememberCreatesFor)
	return timestampOrNil(before.latestExcept(spec)), machine, nil
}

// record remembers a create that may have launched a VM.
func (h *history) record(machine *v1alpha1.Machine, spec string, start time.Time) {
	before := h.createsOf(machine, creates{})
	h.known.Set(machine.UID, creates{latestSpec: spec, latest: start, latestOfAnotherSpec: before.latestExcept(spec)}, rememberCreatesFor)
}

// lastCreate is for a look-up or a delete, which must not miss the VM of any create.
func (h *history) lastCreate(machine *v1alpha1.Machine) *timestamppb.Timestamp {
	inherited := h.inheritedUntil(machine)
	if times := writeTimes(machine, "providerID"); len(times) == 1 && machine.Spec.ProviderID != "" {
		// No create follows the storing of the id. Kubernetes keeps whole seconds, so round that up.
		inherited = earlier(inherited, times[0].Add(time.Second))
	}
	return timestampOrNil(later(inherited, h.createsOf(machine, creates{}).latest))
}

// inheritedUntil returns the takeover if an earlier process may have sent a create for the Machine.
// That process can also be Gardener's own provider, which records no spec.
func (h *history) inheritedUntil(machine *v1alpha1.Machine) time.Time {
	// The sweep for orphans makes up a Machine, which has no times.
	if begun := begunAt(machine); !begun.IsZero() && begun.Before(h.takeover()) {
		return h.takeover()
	}
	return time.Time{}
}

// begunAt returns when a machine controller put its finalizer on the Machine, which it does before
// any create. Where the API server has not recorded that, it returns the Machine's creation.
func begunAt(machine *v1alpha1.Machine) time.Time {
	if times := writeTimes(machine, "finalizers"); len(times) == 1 {
		return times[0]
	}
	return machine.CreationTimestamp.Time
}

// writeTimes returns, for each writer that has set this key, when it last changed the Machine.
func writeTimes(machine *v1alpha1.Machine, key string) []time.Time {
	var times []time.Time
	for _, write := range machine.ManagedFields {
		if write.Time != nil && write.FieldsV1 != nil && bytes.Contains(write.FieldsV1.Raw, []byte(`"f:`+key+`"`)) {
			times = append(times, write.Time.Time)
		}
	}
	return times
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func timestampOrNil(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
