package vmdriver

// This file classifies a status that lacks the driver's details. Every client does that alike, by the
// vectors in testdata/transport.

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

const (
	reasonCancelled    = "Cancelled"
	reasonUnclassified = "Unclassified"
	maxQuotedBytes     = 512
	unclassifiedWait   = 5 * time.Second
)

// connectionFaults are the parts of gRPC's messages that name the cause. The rest holds ports and
// times, which would make each repeat of a fault look like a new one.
var connectionFaults = []string{
	"connection refused", "no such file or directory", "permission denied", "no route to host",
	"network is unreachable", "i/o timeout", "no such host", "produced zero addresses",
	"certificate signed by unknown authority", "certificate has expired", "certificate required",
	"bad certificate", "unknown certificate authority", "failed to verify certificate",
	"does not look like a TLS handshake", "handshake failed", "server preface",
}

// fromTrailers rebuilds the driver's code and its verdict on retrying, for when a proxy has dropped the
// details. It returns nil unless it knows both.
func fromTrailers(answer *status.Status, trailers metadata.MD) *Error {
	trailer := func(name string) string { return strings.Join(trailers.Get(name), ",") }
	code, isKnownCode := vmdriverv1.ErrorCode_value["ERROR_CODE_"+trailer("vmdriver-code")]
	retry, isKnownRetry := vmdriverv1.Retry_value["RETRY_"+trailer("vmdriver-retry")]
	if !isKnownCode || !isKnownRetry {
		return nil
	}
	e := withoutDetails(vmdriverv1.ErrorCode(code), answer)
	if vmdriverv1.Retry(retry) == vmdriverv1.Retry_RETRY_RETRYABLE {
		e.Retryable, e.RetryAfter = true, unclassifiedWait
	}
	return e
}

// withoutDetails is a failure that the driver sent, and of which little more than the message has
// arrived. Only the details could have said that the call changed nothing.
func withoutDetails(code vmdriverv1.ErrorCode, answer *status.Status) *Error {
	e := permanent(code, reasonUnclassified, quote(answer),
		"Read the reason in the driver's log, and have any proxy in front of the driver pass on the trailer grpc-status-details-bin.")
	e.OutcomeUnknown = true
	return e
}

// fromTransport classifies a status that has neither details nor trailers, under the driver's own reasons.
func fromTransport(answer *status.Status) *Error {
	said := quote(answer)
	switch code := answer.Code(); {
	case code == codes.DeadlineExceeded, code == codes.Canceled && said == "Timeout expired":
		return transient(ReasonDeadlineExceeded, "the driver did not answer before the deadline",
			"Retry, with a longer deadline if it recurs.")
	case code == codes.Canceled:
		return transient(reasonCancelled, "the call was cancelled", "Repeat the call if its result is still wanted.")
	case (code == codes.ResourceExhausted || code == codes.OutOfRange) &&
		(strings.Contains(said, "too large") || strings.Contains(said, "larger than max")):
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER, "MessageTooLarge", said,
			"Send a smaller request, or ask for a smaller page.")
	case code == codes.ResourceExhausted:
		return transient("Overloaded", "the call was turned away: "+said, "Retry after the delay, with fewer calls at once.")
	case code == codes.InvalidArgument, strings.HasPrefix(said, "grpc: error while marshaling"):
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER, "InvalidRequest", said,
			"Correct the request: the message says what is wrong with it.")
	case code == codes.Unimplemented:
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY, "Unimplemented", "the server does not have this call",
			"Check that the address is a vmdriver's, and upgrade it to a release that has this call.")
	case code == codes.Unauthenticated, code == codes.PermissionDenied:
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_UNAUTHORIZED, "NotAllowed", "the call was turned away: "+said,
			"Ask the driver's operator to add it to the driver's allow-list.")
	case code == codes.FailedPrecondition, code == codes.NotFound:
		// Neither gRPC nor a proxy makes these codes, so the driver did answer. NotFound alone is too little
		// to tell a caller that its VM is gone.
		return withoutDetails(vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY, answer)
	case code == codes.Unavailable:
		return unreachable(connectionFault(answer.Message()))
	default:
		return unreachable(": " + said)
	}
}

func unreachable(cause string) *Error {
	return transient(ReasonDriverUnreachable, "no answer from the driver"+cause, "Check that the driver runs and that its address is right.")
}

// quote returns the status's message as one short line.
func quote(answer *status.Status) string {
	said := strings.Join(strings.Fields(answer.Message()), " ")
	return strings.ToValidUTF8(said[:min(len(said), maxQuotedBytes)], "")
}

func connectionFault(said string) string {
	for _, fault := range connectionFaults {
		if strings.Contains(said, fault) {
			return ": " + fault
		}
	}
	return ""
}

func transient(reason, message, remedy string) *Error {
	e := permanent(vmdriverv1.ErrorCode_ERROR_CODE_TRANSIENT, reason, message, remedy)
	e.Retryable, e.RetryAfter, e.OutcomeUnknown = true, time.Second, true
	return e
}

func permanent(code vmdriverv1.ErrorCode, reason, message, remedy string) *Error {
	return &Error{Code: code, Reason: reason, Message: message, Remedy: remedy}
}
