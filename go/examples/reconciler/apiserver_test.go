//go:build e2e

package main

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmdriver.invalid/vmdriver"
	v1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/status"
)

type object = map[string]any

// The schemas are those of deploy/, made from the Rust types, on the API server of `scripts/e2e e2e/test_go.py`.
// The test is here because the client's module is to require no Kubernetes client.
func TestTheAPIServerStoresTheStatusUnchanged(t *testing.T) {
	if os.Getenv("E2E_KUBECONFIG") == "" {
		t.Fatal("run this through `scripts/e2e e2e/test_go.py`")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("E2E_KUBECONFIG"))
	must(t, err)
	config.QPS = -1
	kube, err := client.New(config, client.Options{})
	must(t, err)
	kube = client.WithFieldValidation(kube, metav1.FieldValidationStrict)
	spec := object{"vm": object{"image": "ami-1", "instanceType": "m5.large", "subnet": "subnet-1"}}
	machine := create(t, kube, "Machine", spec)
	pool := create(t, kube, "MachinePool", object{"replicas": int64(1), "template": object{"spec": spec}})

	vm := &v1.Vm{ProviderId: "aws:///us-east-1a/i-1", State: v1.VmState_VM_STATE_RUNNING}
	refused := &vmdriver.Error{
		Code: v1.ErrorCode_ERROR_CODE_UNAUTHORIZED, Reason: "AuthFailure", Message: "the key was rejected",
		Field: "scope.credentials", Remedy: "Check it.", Cloud: &v1.CloudError{Code: "AuthFailure", RequestId: "r"},
	}
	var machineStatus status.MachineStatus
	var poolStatus status.PoolStatus
	must(t, store(t, kube, machine, &machineStatus))
	must(t, store(t, kube, pool, &poolStatus))
	for _, seen := range []status.Observation{
		status.CreateStarted("a"), status.Created(nil, refused),
		status.CreateStarted("a"), status.Created(nil, errors.New("no answer")),
		status.CreateStarted("b"), status.Created(&v1.CreateVmResponse{Vm: vm}, nil),
		status.NodeSeen("", false, 0), status.NodeSeen("node", true, time.Minute),
		status.Got(nil, refused), status.Seen(vm),
		status.DeleteStarted(), status.Deleted(nil, refused), status.Deleted(&v1.DeleteVmResponse{}, nil),
	} {
		machineStatus = status.Rules{}.Machine(machineStatus, seen, status.Now(1)).Status
		must(t, store(t, kube, machine, &machineStatus))
		members := []status.Member{{Name: "a", Status: machineStatus}}
		poolStatus, _ = status.Rules{}.Pool(poolStatus, status.Pool{Desired: 1, Members: members}, status.Moment{Now: time.Now()})
		must(t, store(t, kube, pool, &poolStatus))
	}

	// Check that the schema is enforced at all: a time that metav1 writes as null is refused.
	machineStatus.Conditions[0].LastTransitionTime = metav1.Time{}
	if err := store(t, kube, machine, &machineStatus); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "lastTransitionTime") {
		t.Errorf("with a null time: %v", err)
	}
}

func create(t *testing.T, kube client.Client, kind string, spec object) *unstructured.Unstructured {
	resource := &unstructured.Unstructured{Object: object{
		"apiVersion": "vmdriver.internal/v1alpha1", "kind": kind,
		"metadata": object{"namespace": "default", "generateName": "go-"}, "spec": spec,
	}}
	must(t, kube.Create(t.Context(), resource))
	return resource
}

func store[S any](t *testing.T, kube client.Client, resource *unstructured.Unstructured, written *S) (err error) {
	t.Helper()
	resource.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(written)
	must(t, err)
	sent := resource.DeepCopy()
	if err := kube.Status().Update(t.Context(), resource); err != nil {
		return err
	}
	// The API server drops some nulls rather than refuse them.
	if !equality.Semantic.DeepEqual(sent.Object["status"], resource.Object["status"]) {
		t.Errorf("wrote %v, but it stored %v", sent.Object["status"], resource.Object["status"])
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
