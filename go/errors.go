package vmdriver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// The reasons that a controller commonly acts on. docs/errors.md lists them all.
const (
	ReasonVmNotFound        = "VmNotFound"
	ReasonVmNotOwned        = "VmNotOwned"
	ReasonVmNotVisible      = "VmNotVisible"
	ReasonDuplicateVms      = "DuplicateVms"
	ReasonLaunchUnsettled   = "LaunchUnsettled"
	ReasonWaitTimedOut      = "WaitTimedOut"
	ReasonDeadlineExceeded  = "DeadlineExceeded"
	ReasonDriverUnreachable = "DriverUnreachable"
)

// Error is why a call or a VM failed.
type Error struct {
	// Code says who must act.
	Code vmdriverv1.ErrorCode
	// Retryable says whether the very same request can succeed with nobody acting.
	Retryable bool
	// RetryAfter is how long to wait first. It is above zero exactly when the error is retryable.
	RetryAfter time.Duration
	// Reason is the stable name of the cause, fit for a condition or an event.
	Reason string
	// Message says what happened, in one line that is the same each time the same fault occurs.
	Message string
	// Field is the part of the request at fault, where one is known.
	Field string
	// Remedy says what to do about it.
	Remedy string
	// OutcomeUnknown says that the call changed something in the cloud, or may have. Repeating it
	// is safe and settles it.
	OutcomeUnknown bool
	// Cloud is what the cloud said, or nil if it was not asked or did not answer.
	Cloud *vmdriverv1.CloudError
	// Metadata holds the message's variable parts, such as "provider_id".
	Metadata map[string]string
	// Vm is the live VM of a create that failed after its launch, and otherwise nil. Store its provider
	// id, and repeat the create with it.
	Vm *vmdriverv1.LaunchedVm
	// CapacityError says that another instance type, zone or market may succeed.
	CapacityError bool

	cause error
}

func (e *Error) Error() string { return e.Reason + ": " + e.Message }

// Unwrap returns the error as gRPC gave it.
func (e *Error) Unwrap() error { return e.cause }

// Is matches [context.DeadlineExceeded] and [context.Canceled], which gRPC's own errors do not.
func (e *Error) Is(target error) bool {
	return target == context.DeadlineExceeded && e.Reason == ReasonDeadlineExceeded ||
		target == context.Canceled && e.Reason == reasonCancelled
}

// GRPCStatus returns the call's status. Its code is Unknown for an error that no call returned.
func (e *Error) GRPCStatus() *status.Status {
	if e.cause == nil {
		return status.New(codes.Unknown, e.Message)
	}
	return status.Convert(e.cause)
}

// AsError returns the [*Error] in err's chain, or nil for nil. It makes one of any other error: from
// the details of a status that a generated stub returned, or else as retryable, outcome unknown.
func AsError(err error) *Error {
	if err == nil {
		return nil
	}
	if typed, ok := errors.AsType[*Error](err); ok {
		return typed
	}
	return fromCall(err, nil, true)
}

// HasReason says whether err is an error with that reason.
func HasReason(err error, reason string) bool {
	return err != nil && AsError(err).Reason == reason
}

// FromProto converts an error that came as data, such as a VM's failure. It returns nil for nil.
func FromProto(detail *vmdriverv1.Error) *Error {
	if detail == nil {
		return nil
	}
	e := &Error{
		Code:           detail.Code,
		Retryable:      detail.Retry == vmdriverv1.Retry_RETRY_RETRYABLE,
		Reason:         cmp.Or(detail.Reason, reasonUnclassified),
		Message:        detail.Message,
		Field:          detail.Field,
		Remedy:         detail.Remedy,
		OutcomeUnknown: detail.OutcomeUnknown,
		Cloud:          detail.Cloud,
		Metadata:       detail.Metadata,
		Vm:             detail.Vm,
		CapacityError:  detail.CapacityError,
	}
	if e.Retryable {
		e.RetryAfter = cmp.Or(max(detail.RetryAfter.AsDuration(), 0), time.Second)
	}
	return e
}

// fromCall returns the driver's own error if the status has one. Otherwise the outcome is unknown
// only if the call mayHaveActed.
func fromCall(err error, trailers metadata.MD, mayHaveActed bool) *Error {
	answer, isStatus := status.FromError(err)
	if !isStatus {
		answer = status.FromContextError(err)
	}
	for _, detail := range answer.Details() {
		if detail, ok := detail.(*vmdriverv1.Error); ok {
			e := FromProto(detail)
			e.cause = err
			return e
		}
	}
	e := fromTrailers(answer, trailers)
	if e == nil {
		e = fromTransport(answer)
	}
	e.OutcomeUnknown, e.cause = e.OutcomeUnknown && mayHaveActed, err
	return e
}
