package status

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// A round ends after this many refusals, which bounds the stored status. The next round gets further,
// since the driver then lists those choices as refused.
const maxRefusals = 64

// ChoiceStatus is what a machine stores about its choices.
type ChoiceStatus struct {
	// Current is the choice that creates are sent with.
	Current *StoredChoice `json:"current,omitempty"`
	// Refused holds the choices that had no capacity in this round. A round ends when none is left to try.
	Refused []RefusedChoice `json:"refused,omitempty"`
}

// StoredChoice is one way to fill in a spec, as it is stored.
type StoredChoice struct {
	Image          string   `json:"image,omitempty"`
	InstanceType   string   `json:"instanceType,omitempty"`
	Subnet         string   `json:"subnet,omitempty"`
	SecurityGroups []string `json:"securityGroups,omitempty"`
	Market         string   `json:"market,omitempty"`
	Zone           string   `json:"zone,omitempty"`
}

// RefusedChoice is a choice that had no capacity, and what it met.
type RefusedChoice struct {
	InstanceType string `json:"instanceType"`
	Subnet       string `json:"subnet"`
	Zone         string `json:"zone"`
	Market       string `json:"market"`
	Reason       string `json:"reason"`
	Retry        Retry  `json:"retry"`
}

// NextChoice says which choice to create with, or else gives the failure to report and to wait on.
// Store the status that it returns before any create is sent.
//
// Call it with a nil failure before each attempt, and again with the failure of each create until it
// gives an error.
//
//   - The stored choice is kept while the outcome of its create is unknown.
//   - After a definite capacity error it moves on: to the zone with the fewest of the pool's other
//     machines, and there to the first of the candidates.
//   - Any other failure is returned, since another choice would not cure it.
//   - When no choice is left, the error says what each one met, and the next attempt starts afresh.
//
// Another choice is another spec, so each create has to carry last_create_time. Make the choice a part
// of the spec in [CreateStarted], and the status sees to that.
//
// The candidates are ResolveSpec's answer. They are read only where [NeedsCandidates] says so.
func NextChoice(
	stored ChoiceStatus, failure error, candidates []*vmdriverv1.Candidate, machinesByZone map[string]int,
) (ChoiceStatus, *vmdriverv1.Choice, error) {
	var next ChoiceStatus
	stored.DeepCopyInto(&next)
	switch {
	case failure == nil && next.Current != nil:
		return next, next.Current.Proto(), nil
	case failure == nil:
		return next.choose(candidates, machinesByZone)
	case next.Current == nil || len(candidates) == 0 || !NeedsCandidates(stored, failure):
		return next, nil, failure
	case IsLackOfRoom(failure):
		next.Refused = append(next.Refused, refusal(next.Current.Proto(), vmdriver.AsError(failure)))
		return next.choose(candidates, machinesByZone)
	}
	// Or a machine whose image or subnet has been replaced would ask for it for ever.
	if !slices.ContainsFunc(candidates, next.Current.is) {
		next.Current = nil
	}
	return next, nil, failure
}

// NeedsCandidates says whether [NextChoice] would read the candidates. If they cannot be had after a
// failure, give it none, and it keeps the stored choice.
func NeedsCandidates(stored ChoiceStatus, failure error) bool {
	if failure == nil {
		return stored.Current == nil
	}
	e := vmdriver.AsError(failure)
	blamesTheSpec := e.Code == vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER ||
		e.Code == vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY
	return !e.OutcomeUnknown && (IsLackOfRoom(e) || blamesTheSpec)
}

// IsLackOfRoom says whether EC2 had no capacity for the VM, so that another type, zone or market may succeed.
func IsLackOfRoom(err error) bool {
	if err == nil {
		return false
	}
	_, listed := passesByItself[vmdriver.AsError(err).Reason]
	return listed
}

// choose makes the best candidate that is still open the current choice.
func (s ChoiceStatus) choose(
	candidates []*vmdriverv1.Candidate, machinesByZone map[string]int,
) (ChoiceStatus, *vmdriverv1.Choice, error) {
	isBetter := func(a, b *vmdriverv1.Candidate) bool {
		if (a.RecentRefusal == nil) != (b.RecentRefusal == nil) {
			return a.RecentRefusal == nil
		}
		return machinesByZone[a.Choice.Zone] < machinesByZone[b.Choice.Zone]
	}
	var best *vmdriverv1.Candidate
	var remembered []RefusedChoice
	for _, candidate := range candidates {
		if candidate.GetChoice() == nil || s.hasTried(candidate.Choice) {
			continue
		}
		if recent := vmdriver.FromProto(candidate.RecentRefusal); recent != nil {
			remembered = append(remembered, refusal(candidate.Choice, recent))
			// The driver would answer from memory, so asking is no use.
			if _, due := recent.Metadata["recheck"]; !due {
				continue
			}
		}
		if best == nil || isBetter(candidate, best) {
			best = candidate
		}
	}
	if best == nil || len(s.Refused) >= maxRefusals {
		return ChoiceStatus{}, nil, usedUp(append(s.Refused, remembered...))
	}
	c := best.Choice
	s.Current = &StoredChoice{c.Image, c.InstanceType, c.Subnet, slices.Clone(c.SecurityGroups), c.Market, c.Zone}
	return s, s.Current.Proto(), nil
}

func (s ChoiceStatus) hasTried(choice *vmdriverv1.Choice) bool {
	return slices.ContainsFunc(s.Refused, func(r RefusedChoice) bool {
		return r.InstanceType == choice.InstanceType && r.Subnet == choice.Subnet && r.Market == choice.Market
	})
}

func refusal(choice *vmdriverv1.Choice, e *vmdriver.Error) RefusedChoice {
	retry := Permanent
	if e.Retryable {
		retry = Retryable
	}
	return RefusedChoice{choice.InstanceType, choice.Subnet, choice.Zone, choice.Market, e.Reason, retry}
}

// Proto returns the choice as CreateChosenVm takes it.
func (c *StoredChoice) Proto() *vmdriverv1.Choice {
	return &vmdriverv1.Choice{
		Image: c.Image, InstanceType: c.InstanceType, Subnet: c.Subnet,
		SecurityGroups: slices.Clone(c.SecurityGroups), Market: c.Market, Zone: c.Zone,
	}
}

func (c *StoredChoice) is(candidate *vmdriverv1.Candidate) bool {
	return proto.Equal(c.Proto(), candidate.GetChoice())
}

// DeepCopyInto is what controller-gen's generated code calls.
func (s *ChoiceStatus) DeepCopyInto(out *ChoiceStatus) {
	*out = ChoiceStatus{Refused: slices.Clone(s.Refused)}
	if s.Current != nil {
		current := *s.Current
		current.SecurityGroups = slices.Clone(current.SecurityGroups)
		out.Current = &current
	}
}
