package status

import (
	"cmp"
	"math"
	"strings"
	"time"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

const (
	codeTransient = "TRANSIENT"
	maxNoteBytes  = 1024
)

var codeNames = map[vmdriverv1.ErrorCode]string{
	vmdriverv1.ErrorCode_ERROR_CODE_UNAUTHORIZED:      "UNAUTHORIZED",
	vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER: "INVALID_PARAMETER",
	vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY: "FAILED_DEPENDENCY",
}

func (f *Failure) hasCauseOf(other *Failure) bool {
	return other != nil && f.Operation == other.Operation && f.Reason == other.Reason && f.Message == other.Message
}

func (f *Failure) callsForReplacement() bool {
	return f != nil && f.Operation == OperationHealthCheck && !f.isAboutJoinedNode()
}

// continueFrom takes over the history of the failure that this one continues.
func (f *Failure) continueFrom(earlier *Failure, uncounted int32) {
	f.FirstSeen, f.Warned = earlier.FirstSeen, earlier.Warned
	f.Count = add(add(earlier.Count, uncounted), 1)
	if f.hasCauseOf(earlier) {
		f.DiedAtLaunch = f.DiedAtLaunch || earlier.DiedAtLaunch
		// A restarted driver starts the grace period again, and so reports the fault as retryable.
		if earlier.Retry == Permanent && f.Code != codeTransient {
			f.Retry = Permanent
		}
	}
}

func (u *update) fail(operation Operation, err *vmdriver.Error, diedAtLaunch bool) {
	retry := Permanent
	if err.Retryable {
		retry = Retryable
	}
	var finding string
	if err.Reason == reasonNodeStartupTimeout {
		finding = u.Finding.name()
	}
	u.record(Failure{
		Operation:    operation,
		Code:         cmp.Or(codeNames[err.Code], codeTransient),
		Retry:        retry,
		Reason:       cmp.Or(err.Reason, "Unclassified"),
		Message:      err.Message,
		Remedy:       err.Remedy,
		Field:        err.Field,
		CloudCode:    err.Cloud.GetCode(),
		RequestID:    err.Cloud.GetRequestId(),
		FirstSeen:    u.moment.stamp(),
		LastSeen:     u.moment.stamp(),
		Count:        1,
		DiedAtLaunch: diedAtLaunch,
		Finding:      finding,
	}, err.RetryAfter)
}

func (u *update) record(failure Failure, retryAfter time.Duration) {
	current := u.LastFailure
	u.linkToHistory(&failure)

	lasted := u.moment.since(failure.FirstSeen)
	warns := failure.Retry == Permanent || failure.callsForReplacement() || lasted >= u.rules.WarnAfter
	failure.Warned = failure.Warned || warns
	u.requeueAfter = u.delay(&failure, retryAfter, lasted)

	repeats := failure.hasCauseOf(current) && failure.Retry == current.Retry &&
		failure.Warned == current.Warned && failure.DiedAtLaunch == current.DiedAtLaunch
	if repeats && u.moment.since(current.LastSeen) < u.rules.RefreshInterval {
		u.uncounted = add(u.uncounted, 1)
		return
	}

	u.uncounted = 0
	if warns {
		u.events = append(u.events, Event{"Warning", failure.Reason, failure.Operation, failure.note(), failure.FirstSeen, failure.Count})
	}
	u.setFailure(failure)
}

// setFailure makes failure the current one.
func (u *update) setFailure(failure Failure) {
	u.setOperation(failure.Operation, StateFailed, failure.Code, failure.Reason+": "+failure.Message)
	u.LastFailure = &failure
}

// clearFailure clears the current failure. There is a Recovered event only if the same operation had failed.
func (u *update) clearFailure(succeeded Operation) {
	u.uncounted = 0
	for _, failure := range []*Failure{take(&u.InterruptedFailure), take(&u.LastFailure)} {
		if failure != nil && failure.Warned && failure.Operation == succeeded {
			u.events = append(u.events, Event{"Normal", "Recovered", succeeded, "Recovered from " + failure.Reason, u.moment.stamp(), 1})
			return
		}
	}
}

func (u *update) linkToHistory(failure *Failure) {
	interrupted := take(&u.InterruptedFailure)
	switch current := u.LastFailure; {
	case !u.failed(failure.Operation):
	case failure.hasCauseOf(current), failure.isSameNodeTrouble(current), failure.Code == codeTransient && current.Code == codeTransient:
		// Two transient causes that alternate must still back off, and warn.
		failure.continueFrom(current, u.uncounted)
		u.InterruptedFailure = interrupted
	case failure.Code == codeTransient:
		// Throttling or a driver's restart does not show that the fault is gone.
		u.InterruptedFailure = copyOf(current)
		u.InterruptedFailure.Count = add(current.Count, u.uncounted)
	case failure.hasCauseOf(interrupted):
		failure.continueFrom(interrupted, 0)
	}
}

// delay waits as long again as the failure has lasted, which doubles it and needs no counter. It
// reckons in whole milliseconds, as the Rust rules do.
func (u *update) delay(failure *Failure, asked, lasted time.Duration) time.Duration {
	jitter := func(span int64) int64 {
		if !(u.moment.Jitter > 0) { // NaN too.
			return 0
		}
		return int64(float64(span) * min(u.moment.Jitter, 1))
	}
	// A health check has no call to repeat. It needs a look when its Warning falls due.
	if failure.Operation == OperationHealthCheck && !failure.Warned {
		return max(u.rules.WarnAfter-lasted, 0)
	}
	if failure.Retry == Permanent || failure.Operation == OperationHealthCheck {
		wait := u.rules.PermanentRetry.Milliseconds()
		return time.Duration(wait-jitter(wait/10)) * time.Millisecond
	}
	asked = cmp.Or(max(asked, 0), time.Second)
	// Stop short of the limit by the jitter's share, so that machines stay spread once they reach the limit.
	wait := min(asked.Milliseconds()+lasted.Milliseconds(), u.rules.MaxBackoff.Milliseconds()/6*5)
	return max(time.Duration(wait+jitter(wait/5))*time.Millisecond, asked)
}

// note lets the message give way to the remedy, since the status has it in full.
func (f *Failure) note() string {
	remedy := ""
	if f.Remedy != "" {
		remedy = cut(". "+f.Remedy, maxNoteBytes/2)
	}
	return cut(f.Code+": "+strings.TrimRight(f.Message, "."), maxNoteBytes-len(remedy)) + remedy
}

func cut(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

func add(count, more int32) int32 {
	return int32(min(int64(count)+int64(more), math.MaxInt32))
}
