package vmdriver_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"vmdriver.invalid/vmdriver"
	v1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/vmdrivertest"
)

var scope = &v1.Scope{Cluster: "test"}

func create() *v1.CreateVmRequest {
	return &v1.CreateVmRequest{Scope: scope, Name: "worker-0", Spec: vmdrivertest.Spec()}
}

func TestLifeOfAVmOverTCPAndAUnixSocket(t *testing.T) {
	for _, listen := range []string{"127.0.0.1:0", "unix://" + filepath.Join(t.TempDir(), "s")} {
		driver := vmdrivertest.Start(t, "--listen", listen)
		created, err := driver.CreateVm(t.Context(), create())
		must(t, err)

		watch, err := driver.WatchVms(t.Context(), &v1.WatchVmsRequest{Scope: scope})
		must(t, err)
		if first, err := watch.Recv(); err != nil || len(first.Vms) != 1 || first.Vms[0].ProviderId != created.Vm.ProviderId {
			t.Errorf("the watch began with %v, %v", first, err)
		}

		_, err = driver.DeleteVm(t.Context(), &v1.DeleteVmRequest{Scope: scope, ProviderId: created.Vm.ProviderId, Wait: true})
		must(t, err)
		_, err = driver.GetVm(t.Context(), &v1.GetVmRequest{Scope: scope, Name: "worker-0"})
		if !vmdriver.HasReason(err, vmdriver.ReasonVmNotFound) || status.Code(err) != codes.NotFound {
			t.Errorf("after the delete: %v", err)
		}
	}
}

func TestAVmsTagsAreChangedInPlace(t *testing.T) {
	driver := vmdrivertest.Start(t)
	request := create()
	request.Spec.Tags = map[string]string{"team": "a", "old": "yes"}
	_, err := driver.CreateVm(t.Context(), request)
	must(t, err)

	update := &v1.UpdateVmTagsRequest{Scope: scope, Name: request.Name, Tags: map[string]string{"team": "b"}, RemoveTags: []string{"old"}}
	_, err = driver.UpdateVmTags(t.Context(), update)
	must(t, err)
	var vms []struct{ Tags map[string]string }
	driver.Control(t, "GET", "vms", "", &vms)
	if len(vms) != 1 || vms[0].Tags["team"] != "b" || vms[0].Tags["old"] != "" {
		t.Errorf("the cloud has %v", vms)
	}

	update.Name = "absent"
	if _, err := driver.UpdateVmTags(t.Context(), update); !vmdriver.HasReason(err, vmdriver.ReasonVmNotFound) {
		t.Errorf("for a VM that does not exist: %v", err)
	}
}

func TestACallHasAStartTimeUnlessTheCallerGaveOne(t *testing.T) {
	var sent *timestamppb.Timestamp
	capture := func(_ context.Context, _ string, request, _ any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		sent = request.(interface{ GetStartTime() *timestamppb.Timestamp }).GetStartTime()
		return nil
	}
	client, request := dial(t, "127.0.0.1:9", grpc.WithChainUnaryInterceptor(capture)), create()

	for name, call := range map[string]func() (any, error){
		"create": func() (any, error) { return client.CreateVm(t.Context(), request) },
		"get":    func() (any, error) { return client.GetVm(t.Context(), &v1.GetVmRequest{}) },
		"delete": func() (any, error) { return client.DeleteVm(t.Context(), &v1.DeleteVmRequest{}) },
		"update": func() (any, error) { return client.UpdateVmTags(t.Context(), &v1.UpdateVmTagsRequest{}) },
	} {
		before := time.Now()
		_, err := call()
		if err != nil || sent.AsTime().Before(before) || sent.AsTime().After(time.Now()) {
			t.Errorf("the %s sent %v: %v", name, sent, err)
		}
	}
	if request.StartTime != nil {
		t.Error("the caller's request was changed")
	}

	request.StartTime = timestamppb.New(time.Unix(7, 0))
	if _, err := client.CreateVm(t.Context(), request); err != nil || sent.GetSeconds() != 7 {
		t.Errorf("sent %v: %v", sent, err)
	}
}

func TestListAllVmsGivesEveryPageOrNone(t *testing.T) {
	driver := vmdrivertest.Start(t)
	driver.Control(t, "POST", "vms", `{"count": 12, "name": "vm-{n}", "cluster": "test"}`, nil)
	request := &v1.ListVmsRequest{Scope: scope, PageSize: 5}
	if vms, err := driver.ListAllVms(t.Context(), request); len(vms) != 12 || request.PageToken != "" {
		t.Errorf("listed %d: %v", len(vms), err)
	}

	driver.Control(t, "POST", "faults", `{"action": "DescribeInstances", "skip": 1, "times": null, "effect": "throttle"}`, nil)
	if vms, err := driver.ListAllVms(t.Context(), request); vms != nil || !vmdriver.HasReason(err, "Throttled") {
		t.Errorf("listed %d: %v", len(vms), err)
	}
}

func TestTheDriversErrorsAreTyped(t *testing.T) {
	driver := vmdrivertest.Start(t)
	request := create()
	request.Spec.InstanceProfile = "absent"
	_, err := driver.CreateVm(t.Context(), request)
	got := typed(t, err, v1.ErrorCode_ERROR_CODE_FAILED_DEPENDENCY, "InstanceProfileNotFound")
	if !got.Retryable || got.Field != "spec.instance_profile" || got.OutcomeUnknown || got.Cloud.GetRequestId() == "" {
		t.Errorf("got %#v", got)
	}

	wrongKey := &v1.Scope{Cluster: "test", Credentials: &v1.Credentials{Source: &v1.Credentials_AccessKey{
		AccessKey: &v1.AccessKey{Id: vmdrivertest.AccessKeyID, Secret: "not-the-secret"},
	}}}
	watch, err := driver.WatchVms(t.Context(), &v1.WatchVmsRequest{Scope: wrongKey})
	for err == nil {
		_, err = watch.Recv()
	}
	if got := typed(t, err, v1.ErrorCode_ERROR_CODE_UNAUTHORIZED, "AuthFailure"); got.Retryable {
		t.Errorf("got %#v", got)
	}
}

func TestRequestsThatCannotTravelArePermanent(t *testing.T) {
	driver := vmdrivertest.Start(t)
	for reason, name := range map[string]string{"InvalidRequest": "\xff", "MessageTooLarge": strings.Repeat("a", 8<<20)} {
		_, err := driver.CreateVm(t.Context(), &v1.CreateVmRequest{Name: name})
		if got := typed(t, err, v1.ErrorCode_ERROR_CODE_INVALID_PARAMETER, reason); got.Retryable || got.OutcomeUnknown {
			t.Errorf("got %#v", got)
		}
	}
}

func TestAnUnreachableDriverIsADefiniteFailureUntilItIsBack(t *testing.T) {
	address := "unix://" + filepath.Join(t.TempDir(), "s")
	client := dial(t, address)
	_, err := client.CreateVm(t.Context(), create())
	got := typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, vmdriver.ReasonDriverUnreachable)
	if got.OutcomeUnknown || got.Message != "no answer from the driver: no such file or directory" {
		t.Errorf("got %#v", got)
	}
	_, err = client.WatchVms(t.Context(), &v1.WatchVmsRequest{Scope: scope})
	typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, vmdriver.ReasonDriverUnreachable)

	vmdrivertest.Start(t, "--listen", address)
	_, err = client.CreateVm(within(t, time.Minute), create(), grpc.WaitForReady(true))
	must(t, err)
}

func TestACallWithNoAnswerMayHaveActed(t *testing.T) {
	hang := func(ctx context.Context, _ *grpc.Server) error { <-t.Context().Done(); return nil }
	_, err := impostor(t, hang).CreateVm(within(t, 200*time.Millisecond), create())
	got := typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, vmdriver.ReasonDeadlineExceeded)
	if !got.OutcomeUnknown || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %#v", got)
	}
	_, err = impostor(t, hang).GetVm(within(t, 200*time.Millisecond), &v1.GetVmRequest{})
	if typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, vmdriver.ReasonDeadlineExceeded).OutcomeUnknown {
		t.Error("a get changes nothing")
	}
	_, err = impostor(t, hang).UpdateVmTags(within(t, 200*time.Millisecond), &v1.UpdateVmTagsRequest{})
	if !typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, vmdriver.ReasonDeadlineExceeded).OutcomeUnknown {
		t.Error("the tags may have changed")
	}

	crash := func(ctx context.Context, server *grpc.Server) error { go server.Stop(); <-ctx.Done(); return nil }
	_, err = impostor(t, crash).DeleteVm(t.Context(), &v1.DeleteVmRequest{})
	if !typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, vmdriver.ReasonDriverUnreachable).OutcomeUnknown {
		t.Error("the delete may have arrived")
	}
}

func TestACancelledCallIsTyped(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := impostor(t, func(context.Context, *grpc.Server) error { cancel(); <-t.Context().Done(); return nil }).CreateVm(ctx, create())
	if !typed(t, err, v1.ErrorCode_ERROR_CODE_TRANSIENT, "Cancelled").OutcomeUnknown || !errors.Is(err, context.Canceled) {
		t.Errorf("got %#v", err)
	}
}

func TestAProxysMessageBecomesOneShortLine(t *testing.T) {
	answer := func(context.Context, *grpc.Server) error {
		return status.Error(codes.Internal, strings.Repeat("é\n", 900))
	}
	_, err := impostor(t, answer).GetVm(t.Context(), &v1.GetVmRequest{})
	if got := vmdriver.AsError(err).Message; !strings.Contains(got, "é é") || len(got) > 1024 || strings.Contains(got, "\n") {
		t.Errorf("got %q", got)
	}
}

func TestDialRefusesMalformedAddresses(t *testing.T) {
	for _, address := range []string{"", "localhost", ":50051", "localhost:port", "localhost:65536", "unix://relative", "https://localhost:1"} {
		if _, err := vmdriver.Dial(address); err == nil {
			t.Errorf("%q was accepted", address)
		}
	}
}

// typed checks what holds for every error.
func typed(t *testing.T, err error, code v1.ErrorCode, reason string) *vmdriver.Error {
	t.Helper()
	var got *vmdriver.Error
	if !errors.As(fmt.Errorf("wrapped: %w", err), &got) {
		t.Fatalf("not typed: %v", err)
	}
	if got.Code != code || got.Reason != reason || got.Remedy == "" || got.Retryable != (got.RetryAfter > 0) {
		t.Fatalf("got %#v (%v), want %v %s", got, got.Unwrap(), code, reason)
	}
	return got
}

// impostor is a connected client of a gRPC server that is no driver.
func impostor(t *testing.T, answer func(context.Context, *grpc.Server) error) *vmdriver.Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var server *grpc.Server
	server = grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); method == v1.DriverService_ListVms_FullMethodName {
			return stream.SendMsg(&v1.ListVmsResponse{})
		}
		return answer(stream.Context(), server)
	}))
	go server.Serve(listener)
	t.Cleanup(server.Stop)

	client := dial(t, listener.Addr().String())
	_, err = client.ListVms(t.Context(), &v1.ListVmsRequest{})
	must(t, err)
	return client
}

func dial(t *testing.T, address string, options ...grpc.DialOption) *vmdriver.Client {
	t.Helper()
	client, err := vmdriver.Dial(address, options...)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAVmIsDiagnosedAndItsNoticesAreWatched(t *testing.T) {
	driver := vmdrivertest.Start(t)
	var ids []string
	driver.Control(t, "POST", "vms", `{"name": "worker-0", "cluster": "test"}`, &ids)
	driver.Control(t, "POST", "vms/"+ids[0], `{"console": "tar: No space left on device"}`, nil)
	driver.Control(t, "POST", "vms/"+ids[0], `{"schedule": {"code": "instance-retirement", "after": "14d"}}`, nil)

	request := &v1.DiagnoseVmRequest{Scope: scope, Name: "worker-0"}
	found, err := driver.DiagnoseVm(t.Context(), request)
	if err != nil || len(found.Findings) != 1 || vmdriver.FromProto(found.Findings[0]).Reason != "DiskFull" {
		t.Errorf("found %v, %v", found, err)
	}
	request.ConsoleOutput = true
	_, err = driver.DiagnoseVm(t.Context(), request)
	typed(t, err, v1.ErrorCode_ERROR_CODE_UNAUTHORIZED, "NotAllowed")

	watch, err := driver.WatchNotices(t.Context(), &v1.WatchNoticesRequest{Scope: scope})
	must(t, err)
	if first, err := watch.Recv(); err != nil || len(first.Notices) != 1 || !first.Notices[0].EndsVm {
		t.Errorf("the watch began with %v, %v", first, err)
	}
}

func TestACreateFallsBackAndSaysWhy(t *testing.T) {
	driver := vmdrivertest.Start(t)
	driver.Control(t, "POST", "faults", `{"action": "RunInstances", "times": null, "containing": "m6i.large", "effect":
		{"error": {"status": 500, "code": "InsufficientInstanceCapacity", "message": "No capacity."}}}`, nil)
	request := create()
	request.Spec.InstanceType = ""
	request.Choices = &v1.Choices{InstanceTypes: []string{"m6i.large", "m5.large"}}
	created, err := driver.CreateVm(t.Context(), request)
	if err != nil || created.Vm.InstanceType != "m5.large" || len(created.PassedOver) != 1 {
		t.Fatalf("created %v, %v", created, err)
	}
	if why := vmdriver.FromProto(created.PassedOver[0].Error); !why.CapacityError {
		t.Errorf("passed over for %#v", why)
	}
}

func TestACreateThatFailsAfterItsLaunchNamesItsVm(t *testing.T) {
	driver := vmdrivertest.Start(t)
	driver.Control(t, "POST", "faults", `{"action": "ModifyNetworkInterfaceAttribute", "times": null, "effect":
		{"error": {"status": 403, "code": "UnauthorizedOperation", "message": "No."}}}`, nil)
	request := create()
	request.Spec.SourceDestCheck = new(false)
	_, failure := driver.CreateVm(t.Context(), request)
	found, err := driver.GetVm(t.Context(), &v1.GetVmRequest{Scope: scope, Name: request.Name})
	must(t, err)
	if got := typed(t, failure, v1.ErrorCode_ERROR_CODE_UNAUTHORIZED, "AccessDenied"); got.Vm.GetProviderId() != found.Vm.ProviderId || got.CapacityError {
		t.Errorf("got %#v", got)
	}
}
