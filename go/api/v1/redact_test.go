package vmdriverv1

import (
	"fmt"
	"strings"
	"testing"
)

func TestPrintingLeavesOutSecrets(t *testing.T) {
	request := &CreateVmRequest{
		Name: "worker-0",
		Spec: &VmSpec{UserData: []byte("hush-user-data"), Tags: map[string]string{"pool": "a"}},
		Scope: &Scope{Credentials: &Credentials{
			Source: &Credentials_AccessKey{
				AccessKey: &AccessKey{Id: "AKIA", Secret: "hush-key", SessionToken: "hush-session"},
			},
			AssumeRoles: []*AssumeRole{{ExternalId: "hush-external"}},
		}},
	}
	printed := fmt.Sprintf("%v %+v %s %v %v %v", request, request.Scope, request.Spec,
		&WebIdentity{Token: "hush-token"}, &ConvertSpecsRequest{Manifests: []byte("hush")}, (*Scope)(nil))
	printed += fmt.Sprint(&ResolveSpecRequest{Spec: request.Spec},
		&DiagnoseVmResponse{ConsoleOutput: []byte("hush")})

	if strings.Contains(printed, "hush") || !strings.Contains(printed, "worker-0") {
		t.Errorf("printed %s", printed)
	}
	if string(request.Spec.UserData) != "hush-user-data" {
		t.Error("printing changed the message")
	}
}
