package vmdriver_test

import (
	"context"
	"encoding/json"
	"os"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	v1 "vmdriver.invalid/vmdriver/api/v1"
)

// statusVector is a case of testdata/transport/statuses.json.
type statusVector struct {
	Name, Message string
	Status        codes.Code
	Trailers      map[string]string
	Want          struct {
		Code, Reason, Remedy string
		RetryAfterMs         int64
		OutcomeUnknown       bool
	}
}

func TestAStatusWithoutDetailsIsClassifiedAsInTheVectors(t *testing.T) {
	text, err := os.ReadFile("../testdata/transport/statuses.json")
	must(t, err)
	var vectors []statusVector
	must(t, json.Unmarshal(text, &vectors))
	if len(vectors) == 0 {
		t.Fatal("there are no vectors")
	}
	for _, vector := range vectors {
		t.Run(vector.Name, func(t *testing.T) {
			proxy := impostor(t, func(ctx context.Context, _ *grpc.Server) error {
				if err := grpc.SetTrailer(ctx, metadata.New(vector.Trailers)); err != nil {
					return err
				}
				return status.Error(vector.Status, vector.Message)
			})
			want := vector.Want
			check := func(call string, err error, isOutcomeUnknown bool) {
				got := typed(t, err, v1.ErrorCode(v1.ErrorCode_value["ERROR_CODE_"+want.Code]), want.Reason)
				if got.RetryAfter.Milliseconds() != want.RetryAfterMs || got.Remedy != want.Remedy || got.OutcomeUnknown != isOutcomeUnknown {
					t.Errorf("the %s got %#v, want %+v", call, got, want)
				}
			}

			_, err := proxy.CreateVm(t.Context(), create())
			check("create", err, want.OutcomeUnknown)
			_, err = proxy.GetVm(t.Context(), &v1.GetVmRequest{})
			check("get", err, false)
			watch, err := proxy.WatchVms(t.Context(), &v1.WatchVmsRequest{})
			must(t, err)
			_, err = watch.Recv()
			check("watch", err, false)
		})
	}
}
