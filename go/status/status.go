// Package status holds the rules that turn a call's outcome into Kubernetes status and events.
//
// The rules are pure: they read no clock, draw no random number and do no I/O. A controller tells
// [Rules.Machine] what it observed, writes the status if it changed, records the events and comes
// back after the delay. [Rules.Pool] sums up a pool's machines.
//
// They are those of the Rust library, and pass the same cases in testdata/status.
package status

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// Rules holds the figures that the rules use. One that is zero takes its default.
type Rules struct {
	// WarnAfter is how long a retryable failure lasts before it raises a Warning: a minute.
	WarnAfter time.Duration
	// MaxBackoff is the longest wait after a retryable failure: 2 minutes.
	MaxBackoff time.Duration
	// PermanentRetry is the wait after a permanent failure, since a fix in AWS sends no signal: 5 minutes.
	PermanentRetry time.Duration
	// RefreshInterval is how often a repeat of the same failure is written: once a minute.
	RefreshInterval time.Duration
}

func (r Rules) withDefaults() Rules {
	return Rules{
		WarnAfter:       cmp.Or(r.WarnAfter, time.Minute),
		MaxBackoff:      cmp.Or(r.MaxBackoff, 2*time.Minute),
		PermanentRetry:  cmp.Or(r.PermanentRetry, 5*time.Minute),
		RefreshInterval: cmp.Or(r.RefreshInterval, time.Minute),
	}
}

// Moment is all that the rules would otherwise have to read from the world.
type Moment struct {
	// Now is the time. The rules cut it to whole seconds, as Kubernetes does.
	Now time.Time
	// Jitter is a random number from 0 to 1, which spreads retries.
	Jitter float64
	// Generation is the object's metadata.generation, for its conditions.
	Generation int64
	// Uncounted is that of the previous [Step]. Losing it only makes a failure's count too low.
	Uncounted int32
}

// Now returns the present moment, with a random jitter, for an object of that generation.
func Now(generation int64) Moment {
	return Moment{Now: time.Now(), Jitter: rand.Float64(), Generation: generation}
}

func (m Moment) stamp() metav1.Time {
	return metav1.Unix(m.Now.Unix(), 0)
}

// since is zero if another writer's clock was ahead.
func (m Moment) since(earlier metav1.Time) time.Duration {
	return max(m.stamp().Sub(earlier.Time), 0)
}

func (m Moment) setCondition(conditions *[]metav1.Condition, kind string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message,
		LastTransitionTime: m.stamp(), ObservedGeneration: m.Generation,
	})
}

// Step is what follows from an observation.
type Step struct {
	// Status is the new status. It shares no memory with the previous one.
	Status MachineStatus
	// Changed says whether it differs from the previous one. Write it only then.
	Changed bool
	// Events are to be recorded once the status is written.
	Events []Event
	// RequeueAfter is when to try, or to look, again; zero if the rules ask for neither. Do so at
	// once if the spec or its Secret changes.
	RequeueAfter time.Duration
	// Uncounted is how many repeats of the failure its count does not hold yet.
	Uncounted int32
}

// Event is a Kubernetes event. Those that differ in Count alone are one series.
type Event struct {
	// Type is "Warning" or "Normal".
	Type string
	// Reason is the failure's reason, or "Recovered".
	Reason string
	// Action is what failed or recovered.
	Action Operation
	// Note is the message and the remedy, in at most the 1,024 bytes that Kubernetes accepts.
	Note string
	// FirstSeen is when the series began.
	FirstSeen metav1.Time
	// Count is how often it has happened.
	Count int32
}

// SpecHash is a hash of what a request launches, for [CreateStarted].
func SpecHash(request *vmdriverv1.CreateVmRequest) string {
	// A request that cannot be encoded cannot be sent either.
	launch, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&vmdriverv1.CreateVmRequest{
		Scope:   &vmdriverv1.Scope{Cluster: request.GetScope().GetCluster(), Tags: request.GetScope().GetTags()},
		Name:    request.GetName(),
		Uid:     request.GetUid(),
		Spec:    request.GetSpec(),
		Choices: request.GetChoices(),
	})
	digest := sha256.Sum256(launch)
	return hex.EncodeToString(digest[:16])
}
