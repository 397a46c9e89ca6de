package gardener

// Gardener's extension for AWS searches a failed Machine's description for words such as
// "Unauthorized" and "NotFound", in any case, and from them tells the shoot's owner that their
// permissions or their configuration are at fault (pkg/apis/aws/helper/error_codes.go in
// gardener-extension-provider-aws). So a description has those words only if the owner has to act.

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// AWS or the driver's operator must fix these, although their code points to the shoot's owner.
var notTheOwnersReasons = []string{
	"AccountPendingVerification", "ClockSkew", "DriverMisconfigured", "JournalUnavailable", "NotAllowed",
	"ProtocolError", "RequestTooOld", "Unimplemented", "UntrustedCertificate", "WrongSigningRegion",
}

// The words that blame the owner's credentials or configuration, each cut in two where a hyphen
// leaves it readable to a person.
var blamingWords = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`(Auth)(Failure)`,
	`(Access)(Denied)`,
	`(Un)(authorized)`,
	`(Signature)(DoesNotMatch)`,
	`(Invalid)(AccessKeyId|SecretAccessKey|ClientTokenId|ParameterValue|Subnet)`,
	`(Not)(Found)`,
}, "|"))

// describe leaves out the request id, so that a repeated failure reads the same.
func describe(failure *vmdriver.Error) string {
	text := strings.TrimSuffix(failure.Error(), ".")
	// Gardener knows most causes, such as a lack of capacity, only by AWS's code.
	if awsCode := failure.Cloud.GetCode(); !strings.Contains(text, awsCode) {
		text += " (" + awsCode + ")"
	}
	text = strings.TrimSpace(fmt.Sprintf("%s. %s", text, failure.Remedy))

	code := strings.TrimPrefix(failure.Code.String(), "ERROR_CODE_")
	switch {
	case slices.Contains(notTheOwnersReasons, failure.Reason):
		return withoutBlame(text)
	case failure.Code == vmdriverv1.ErrorCode_ERROR_CODE_TRANSIENT && failure.Reason != "Unclassified":
		return code + " " + withoutBlame(text)
	default:
		// Keep the words. If the driver could not classify the error, Gardener may still recognise it.
		return code + " " + text
	}
}

// withoutBlame turns "AuthFailure" into "Auth-Failure".
func withoutBlame(text string) string {
	return blamingWords.ReplaceAllStringFunc(text, func(word string) string {
		halves := slices.DeleteFunc(blamingWords.FindStringSubmatch(word)[1:], func(half string) bool { return half == "" })
		return strings.Join(halves, "-")
	})
}
