package vmdriver

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

const (
	reasonCancelled    = "Cancelled"
	reasonUnclassified = "Unclassified"
	maxQuotedBytes     = 512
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

// fromTransport classifies a status that gRPC or a proxy made, under the driver's own reasons.
func fromTransport(answer *status.Status) *Error {
	said := strings.Join(strings.Fields(answer.Message()), " ")
	said = strings.ToValidUTF8(said[:min(len(said), maxQuotedBytes)], "")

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
	case code == codes.InvalidArgument, strings.HasPrefix(said, "grpc: error while marshaling"):
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER, "InvalidRequest", said, "Correct the request.")
	case code == codes.Unimplemented:
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY, "Unimplemented", "the server does not have this call",
			"Check that the address is a vmdriver's, and upgrade it to a release that has this call.")
	case code == codes.Unauthenticated, code == codes.PermissionDenied:
		return permanent(vmdriverv1.ErrorCode_ERROR_CODE_UNAUTHORIZED, "NotAllowed", "the call was turned away: "+said,
			"Ask the driver's operator to let this caller in.")
	case code == codes.Unavailable:
		return transient(ReasonDriverUnreachable, "no answer from the driver"+connectionFault(answer.Message()),
			"Check that the driver runs and that its address is right.")
	default:
		return transient(reasonUnclassified, said, "Retry; if it lasts, check any proxy in front of the driver.")
	}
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
	e.Retryable, e.RetryAfter = true, time.Second
	return e
}

func permanent(code vmdriverv1.ErrorCode, reason, message, remedy string) *Error {
	return &Error{Code: code, Reason: reason, Message: message, Remedy: remedy}
}
