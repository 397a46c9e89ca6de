package status_test

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/status"
)

// testdata/status/README.md gives the format.
type vector[S any] struct {
	Name  string
	Given S
	Steps []step
}

type step struct {
	At, Jitter float64
	Generation int64
	Observe    map[string]json.RawMessage
	Pool       status.Pool
	Controls   *status.PoolControls
	Want       object
}

type object = map[string]any

func TestMachineVectors(t *testing.T) {
	eachVector(t, "machine.json", func(t *testing.T, current status.MachineStatus, steps []step) {
		var uncounted int32
		for _, step := range steps {
			moment := step.moment()
			moment.Uncounted = uncounted
			seen := step.observation(t)
			before := viaJSON[object](t, current)
			next := status.Rules{}.Machine(current, seen, moment)
			if !reflect.DeepEqual(before, viaJSON[object](t, current)) {
				t.Fatalf("at %v: the previous status was changed", step.At)
			}

			got := object{
				"patch":            patch(t, current, next.Status, next.Changed),
				"events":           events(next.Events),
				"retryAfterMs":     next.RequeueAfter.Milliseconds(),
				"uncounted":        next.Uncounted,
				"needsCreate":      next.Status.NeedsCreate(),
				"needsReplacement": next.Status.NeedsReplacement(),
				"unhealthySince":   next.Status.UnhealthySince(),
				"wasLost":          next.Status.WasLost(),
			}
			if last := current.LastCreateTime(); last != nil && (step.Observe["createStarted"] != nil || step.Observe["deleteStarted"] != nil) {
				got["lastCreateTime"] = last.AsTime()
			}
			step.check(t, got)
			current, uncounted = viaJSON[status.MachineStatus](t, next.Status), next.Uncounted
		}
	})
}

func TestPoolVectors(t *testing.T) {
	eachVector(t, "pool.json", func(t *testing.T, current status.PoolStatus, steps []step) {
		for _, step := range steps {
			next, changed := step.sumUp(current)
			got := object{"patch": patch(t, current, next, changed), "repairAllowedSince": next.RepairAllowedSince()}
			if step.Controls != nil {
				got["reason"] = next.Reason()
			}
			step.check(t, got)
			current = viaJSON[status.PoolStatus](t, next)
			if _, changed := step.sumUp(current); changed {
				t.Fatalf("at %v: the status does not settle", step.At)
			}
		}
	})
}

func eachVector[S any](t *testing.T, file string, run func(*testing.T, S, []step)) {
	text, err := os.ReadFile("../../testdata/status/" + file)
	if err != nil {
		t.Fatal(err)
	}
	vectors := decode[[]vector[S]](t, text)
	if len(vectors) == 0 {
		t.Fatal("no vectors")
	}
	for _, vector := range vectors {
		t.Run(vector.Name, func(t *testing.T) { run(t, vector.Given, vector.Steps) })
	}
}

func (s step) moment() status.Moment {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(s.At * float64(time.Second)))
	return status.Moment{Now: now, Jitter: s.Jitter, Generation: s.Generation}
}

func (s step) sumUp(previous status.PoolStatus) (next status.PoolStatus, changed bool) {
	if s.Controls == nil {
		return status.Rules{}.Pool(previous, s.Pool, s.moment())
	}
	return status.Rules{}.ControlledPool(previous, s.Pool, *s.Controls, s.moment())
}

func (s step) observation(t *testing.T) status.Observation {
	for kind, raw := range s.Observe {
		switch kind {
		case "created":
			return status.Created(&vmdriverv1.CreateVmResponse{Vm: message(t, raw, &vmdriverv1.Vm{})}, nil)
		case "vmToDelete":
			return status.VmToDelete(message(t, raw, &vmdriverv1.Vm{}))
		case "vm":
			return status.Seen(message(t, raw, &vmdriverv1.Vm{}))
		}
		value := decode[struct {
			status.NodeReport
			Spec, ProviderID      string
			ProvisionedAt         time.Time
			Gone                  bool
			StartupTimeoutSeconds time.Duration
			Operation             status.Operation
			Error                 json.RawMessage
		}](t, raw)
		switch kind {
		case "createStarted":
			return status.CreateStarted(value.Spec)
		case "node":
			return status.NodeSeen(value.Name, value.Ready, value.StartupTimeoutSeconds*time.Second)
		case "nodeReported":
			node := map[bool]*status.NodeReport{true: &value.NodeReport}[value.Name != ""]
			return status.NodeReported(node, value.StartupTimeoutSeconds*time.Second)
		case "statusLost":
			return status.StatusLost()
		case "recalled":
			return status.Recalled(value.ProviderID, value.ProvisionedAt)
		case "diagnosed":
			if value.Error == nil {
				return status.Diagnosed(nil)
			}
			return status.Diagnosed(vmdriver.FromProto(message(t, value.Error, &vmdriverv1.Error{})))
		case "deleteStarted":
			return status.DeleteStarted()
		case "deleted":
			left := map[bool][]*vmdriverv1.Vm{false: {{}}}[value.Gone]
			return status.Deleted(&vmdriverv1.DeleteVmResponse{Vms: left}, nil)
		case "failed":
			err := vmdriver.FromProto(message(t, value.Error, &vmdriverv1.Error{}))
			return map[status.Operation]status.Observation{
				status.OperationCreate: status.Created(nil, err),
				status.OperationGet:    status.Got(nil, err),
				status.OperationDelete: status.Deleted(nil, err),
			}[value.Operation]
		case "notSent":
			return status.NotSent(value.Operation, vmdriver.FromProto(message(t, value.Error, &vmdriverv1.Error{})))
		}
	}
	t.Fatalf("unknown observation %s", s.Observe)
	return nil
}

func (s step) check(t *testing.T, got object) {
	t.Helper()
	got = viaJSON[object](t, got)
	for key, value := range got {
		if value == nil || reflect.ValueOf(value).IsZero() {
			delete(got, key)
		}
	}
	if !reflect.DeepEqual(got, s.Want) {
		t.Fatalf("at %v:\n got %s\nwant %s", s.At, encode(t, got), encode(t, s.Want))
	}
}

func events(raised []status.Event) (listed []object) {
	for _, e := range raised {
		listed = append(listed, object{
			"type": e.Type, "reason": e.Reason, "action": e.Action, "note": e.Note, "firstSeen": e.FirstSeen, "count": e.Count,
		})
	}
	return listed
}

func patch(t *testing.T, previous, next any, changed bool) object {
	t.Helper()
	if written := encode(t, next); bytes.Contains(written, []byte(":null")) {
		t.Fatalf("a null in %s", written)
	}
	patch := mergePatch(viaJSON[object](t, previous), viaJSON[object](t, next))
	if changed != (len(patch) > 0) {
		t.Fatalf("changed is %v, but the patch is %v", changed, patch)
	}
	if !changed {
		return nil
	}
	return patch
}

func mergePatch(previous, next object) object {
	patch := object{}
	for key := range previous {
		patch[key] = nil
	}
	for key, value := range next {
		before, wasObject := previous[key].(object)
		after, isObject := value.(object)
		switch {
		case reflect.DeepEqual(previous[key], value):
			delete(patch, key)
		case wasObject && isObject:
			patch[key] = mergePatch(before, after)
		default:
			patch[key] = value
		}
	}
	return patch
}

func message[M proto.Message](t *testing.T, text []byte, into M) M {
	if err := protojson.Unmarshal(text, into); err != nil {
		t.Fatal(err)
	}
	return into
}

func encode(t *testing.T, value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// decode refuses unknown fields, so that one which the Rust rules gain fails here.
func decode[T any](t *testing.T, text []byte) (value T) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

func viaJSON[T any](t *testing.T, value any) T {
	return decode[T](t, encode(t, value))
}
