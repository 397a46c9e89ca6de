package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

const (
	// How often the driver lets a create through to see whether capacity is back.
	recheckEvery = 30 * time.Second
	// An error's message has 1,024 bytes, and must also say how much was left out.
	maxUsedUpBytes = 960
)

// The reasons of capacity errors, and for each whether nobody has to act on it.
var passesByItself = map[string]bool{
	"InsufficientCapacity":     true,
	"InsufficientSpotCapacity": true,
	"SpotPriceTooLow":          true,
	"InstanceQuotaExceeded":    false,
	"SpotQuotaExceeded":        false,
	"SubnetFull":               false,
	"ReservationFull":          false,
	"HostFull":                 false,
}

// usedUp sums up the refusals. Their order makes no difference, so machines with one cause get one message.
func usedUp(refusals []RefusedChoice) *vmdriver.Error {
	if len(refusals) == 0 {
		return &vmdriver.Error{
			Code: vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER, Reason: "InvalidRequest", Field: "choices",
			Message: "choices: there is no candidate to choose from", Remedy: "Correct the field that the error names.",
		}
	}
	// While any choice may get capacity by itself, nobody has to act.
	leading := slices.MinFunc(refusals, func(a, b RefusedChoice) int {
		rank := map[bool]int{true: 0, false: 1}
		return cmp.Or(rank[passesByItself[a.Reason]]-rank[passesByItself[b.Reason]], cmp.Compare(a.Reason, b.Reason))
	})
	e := &vmdriver.Error{
		Code: vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY, Reason: leading.Reason, Field: "choices",
		Message: usedUpMessage(refusals),
		Remedy:  "Raise the quota or free what is full, or allow more instance types, subnets or markets.",
	}
	if passesByItself[leading.Reason] {
		e.Code = vmdriverv1.ErrorCode_ERROR_CODE_TRANSIENT
		e.Remedy = "Retry later, or allow more instance types, zones or markets."
	}
	if slices.ContainsFunc(refusals, func(r RefusedChoice) bool { return r.Retry == Retryable }) {
		e.Retryable, e.RetryAfter = true, recheckEvery
	}
	return e
}

func usedUpMessage(refusals []RefusedChoice) string {
	zonesByCause := map[[3]string][]string{}
	for _, r := range refusals {
		cause := [3]string{r.InstanceType, r.Market, r.Reason}
		zonesByCause[cause] = append(zonesByCause[cause], r.Zone)
	}
	causes := slices.SortedFunc(maps.Keys(zonesByCause), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) })

	message, separator := "no choice has room:", ""
	for shown, cause := range causes {
		instanceType, market, reason := cause[0], cause[1], cause[2]
		zones := slices.Compact(slices.Sorted(slices.Values(zonesByCause[cause])))
		part := fmt.Sprintf("%s %s %s in %s (%s)", separator, market, instanceType, strings.Join(zones, ", "), reason)
		if len(message)+len(part) > maxUsedUpBytes {
			return fmt.Sprintf("%s%s and %d more", message, separator, len(causes)-shown)
		}
		message, separator = message+part, ";"
	}
	return message
}
