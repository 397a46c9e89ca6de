package status

import (
	"cmp"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// A failure's message has 1,024 bytes, and must also hold the Node's message and our own text.
const maxFindingMessage = 384

// Finding is the likeliest reason why a VM's Node has not joined.
type Finding struct {
	// Code says who must act.
	Code string `json:"code"`
	// Reason is the stable name of the cause, such as VersionSkew.
	Reason string `json:"reason"`
	// Message never quotes the VM's console.
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
	// Field is the part of the request at fault.
	Field string `json:"field,omitempty"`
}

// Diagnosed says why the Node has not joined. finding is the first of DiagnoseVm's findings, or nil
// if every check was made and found nothing. Observe this before the Node, so that a
// NodeStartupTimeout names the cause from its first event on.
func Diagnosed(finding *vmdriver.Error) Observation {
	return observation(func(u *update) {
		u.Finding = nil
		if finding != nil && u.ProviderID != "" && u.JoinedAt.IsZero() {
			u.Finding = &Finding{
				Code:    cmp.Or(codeNames[finding.Code], codeTransient),
				Reason:  finding.Reason,
				Message: oneLine(finding.Message, maxFindingMessage),
				Remedy:  finding.Remedy,
				Field:   finding.Field,
			}
		}
	})
}

// blamedFor gives the failure of a Node that never joined this finding's code, remedy and field.
func (f *Finding) blamedFor(failure *vmdriver.Error) *vmdriver.Error {
	if f == nil {
		return failure
	}
	// Never TRANSIENT: that would say that nobody has to act on a Node that stays away.
	for _, code := range []vmdriverv1.ErrorCode{
		vmdriverv1.ErrorCode_ERROR_CODE_UNAUTHORIZED, vmdriverv1.ErrorCode_ERROR_CODE_INVALID_PARAMETER,
	} {
		if codeNames[code] == f.Code {
			failure.Code = code
		}
	}
	failure.Remedy, failure.Field = cmp.Or(f.Remedy, failure.Remedy), f.Field
	return failure
}

// name is empty if there is no finding.
func (f *Finding) name() string {
	if f == nil {
		return ""
	}
	return f.Reason
}

func (s *MachineStatus) withFinding(message string) string {
	if s.Finding == nil {
		return message
	}
	return message + "; likely cause " + s.Finding.Reason + ": " + s.Finding.Message
}
