package gardener

// This file works out last_create_time, which keeps a driver that has lost its journal from doubling
// or missing a VM that EC2 still hides.
//
// The provider has no disk, and the machine controller stores a provider's state only after some
// failures. So the provider remembers its own creates in memory. Those of an earlier process began
// before this one took over, and matter to a create only if the spec has changed since: see changes.go.

import (
	"context"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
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
	// own holds an ownCreates for each Machine's UID.
	own *cache.Expiring
	// Without secrets, no Secret's last change is known.
	secrets         corev1client.SecretsGetter
	creationTimeout time.Duration
}

// ownCreates describes this process's creates of one Machine that did not definitely fail.
type ownCreates struct {
	latestSpec          string
	latest              time.Time
	latestOfAnotherSpec time.Time
}

func newHistory() *history {
	started := time.Now()
	takeover := func() time.Time { return time.Now().Add(-min(time.Since(started), leaderlessTime)) }
	return &history{takeover: sync.OnceValue(takeover), own: cache.NewExpiring()}
}

func (h *history) ownCreates(machine *v1alpha1.Machine) ownCreates {
	stored, _ := h.own.Get(machine.UID)
	creates, _ := stored.(ownCreates)
	return creates
}

func (c ownCreates) latestExcept(spec string) time.Time {
	if spec == c.latestSpec {
		return c.latestOfAnotherSpec
	}
	return c.latest
}

// record remembers a create that may have launched a VM.
func (h *history) record(machine *v1alpha1.Machine, spec string, start time.Time) {
	creates := ownCreates{latestSpec: spec, latest: start, latestOfAnotherSpec: h.ownCreates(machine).latestExcept(spec)}
	h.own.Set(machine.UID, creates, rememberCreatesFor)
}

// lastCreate is for a look-up or a delete, which must not miss the VM of any create.
func (h *history) lastCreate(machine *v1alpha1.Machine) *timestamppb.Timestamp {
	var inherited time.Time
	if h.isInherited(machine) {
		inherited = h.takeover()
		if stored, isKnown := lastWrite(machine, "providerID"); isKnown && machine.Spec.ProviderID != "" {
			inherited = earlier(inherited, stored)
		}
	}
	return timestampOrNil(later(inherited, h.ownCreates(machine).latest))
}

// lastCreateOfAnotherSpec is for a create. One of the same spec does not count: it had the same client
// token, so EC2 answers this create with its VM.
func (h *history) lastCreateOfAnotherSpec(ctx context.Context, machine *v1alpha1.Machine, class *v1alpha1.MachineClass, spec string) *timestamppb.Timestamp {
	var inherited time.Time
	if h.isInherited(machine) {
		if changed := h.lastChange(ctx, machine, class); changed.After(begunAt(machine)) {
			inherited = earlier(h.takeover(), changed.Add(cacheLag))
		}
	}
	return timestampOrNil(later(inherited, h.ownCreates(machine).latestExcept(spec)))
}

// isInherited says whether an earlier process may have sent a create for the Machine.
func (h *history) isInherited(machine *v1alpha1.Machine) bool {
	begun := begunAt(machine)
	// The sweep for orphans makes up a Machine, which has no times.
	return !begun.IsZero() && begun.Before(h.takeover())
}

// begunAt returns when a machine controller put its finalizer on the Machine, which it does before
// any create. Where the API server has not recorded that, it returns the Machine's creation.
func begunAt(machine *v1alpha1.Machine) time.Time {
	if times := writeTimes(machine, "finalizers"); len(times) == 1 {
		return times[0]
	}
	return machine.CreationTimestamp.Time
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
