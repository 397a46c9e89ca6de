package gardener

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
	grpccodes "google.golang.org/grpc/codes"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// The machine controller recovers the code by counting square brackets in the error's text.
var withoutBrackets = strings.NewReplacer("[", "(", "]", ")")

// refusal is an error that comes from the provider, not from the driver.
type refusal struct {
	code    codes.Code
	message string
}

func (r refusal) Error() string { return r.message }

func refuse(code codes.Code, format string, args ...any) error {
	return refusal{code, fmt.Sprintf(format, args...)}
}

// machineError converts any error to the machine controller's form. Every method returns through it.
func machineError(err error) error {
	if err == nil {
		return nil
	}
	own, isOwn := errors.AsType[refusal](err)
	if !isOwn {
		failure := vmdriver.AsError(err)
		own = refusal{machineCode(failure), describe(failure)}
	}
	return status.Error(own.code, withoutBrackets.Replace(own.message))
}

// machineCode picks the code for its meaning and for the fixed wait that comes with it.
func machineCode(failure *vmdriver.Error) codes.Code {
	grpcCode := failure.GRPCStatus().Code()
	switch {
	case failure.Reason == vmdriver.ReasonVmNotFound:
		// Go by the reason, not the gRPC code: on NotFound the machine controller launches a VM, or
		// counts a delete as done.
		return codes.NotFound
	case failure.Reason == vmdriver.ReasonDuplicateVms:
		return codes.OutOfRange
	case grpcCode == grpccodes.ResourceExhausted && failure.Cloud != nil, failure.Cloud.GetCode() == "Unsupported":
		// On this code the autoscaler turns to another pool, as it should for a type that a zone lacks.
		return codes.ResourceExhausted
	case failure.Retryable && failure.Code == vmdriverv1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY:
		// It may still be propagating, and FailedPrecondition would wait three minutes.
		return codes.Aborted
	case failure.Retryable:
		return codes.Unavailable
	case grpcCode == grpccodes.Unauthenticated:
		return codes.Unauthenticated
	case failure.Code == vmdriverv1.ErrorCode_ERROR_CODE_UNAUTHORIZED:
		return codes.PermissionDenied
	case failure.Code == vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER:
		return codes.InvalidArgument
	default:
		return codes.FailedPrecondition
	}
}
