package main

import (
	"cmp"
	"context"
	"time"

	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"vmdriver.invalid/vmdriver"
	v1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/status"
)

const finalizer = "example.com/vm"

type reconciler struct {
	client.Client
	driver *vmdriver.Client
	events record.EventRecorder
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	server := &Server{}
	if err := r.Get(ctx, request.NamespacedName, server); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	deleting := server.DeletionTimestamp != nil
	if !deleting && controllerutil.AddFinalizer(server, finalizer) {
		if err := r.Update(ctx, server); err != nil {
			return ctrl.Result{}, err
		}
	}
	call, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	scope := &v1.Scope{Cluster: server.Namespace}
	id, since := server.Status.ProviderID, server.Status.LastCreateTime()

	switch {
	case deleting:
		if _, err := r.observe(ctx, server, status.DeleteStarted()); err != nil {
			return ctrl.Result{}, err
		}
		remove := &v1.DeleteVmRequest{Scope: scope, Name: server.Name, ProviderId: id, LastCreateTime: since}
		result, err := r.observe(ctx, server, status.Deleted(r.driver.DeleteVm(call, remove)))
		if err == nil && server.Status.IsGone() && controllerutil.RemoveFinalizer(server, finalizer) {
			err = r.Update(ctx, server)
		}
		return result, err

	case server.Status.NeedsCreate():
		create := &v1.CreateVmRequest{Scope: scope, Name: server.Name, Uid: string(server.UID), ProviderId: id}
		create.Spec = server.Spec.toProto()
		// Written before the call, so that a crash cannot lose the VM.
		if _, err := r.observe(ctx, server, status.CreateStarted(status.SpecHash(create))); err != nil {
			return ctrl.Result{}, err
		}
		create.StartTime, create.LastCreateTime = server.Status.StartTime(), since
		return r.observe(ctx, server, status.Created(r.driver.CreateVm(call, create)))

	default:
		get := &v1.GetVmRequest{Scope: scope, Name: server.Name, ProviderId: id, LastCreateTime: since}
		return r.observe(ctx, server, status.Got(r.driver.GetVm(call, get)))
	}
}

// observe applies the status rules, writes what changed and records the events.
func (r reconciler) observe(ctx context.Context, server *Server, seen status.Observation) (ctrl.Result, error) {
	step := status.Rules{}.Machine(server.Status, seen, status.Now(server.Generation))
	if step.Changed {
		patch := client.MergeFromWithOptions(server.DeepCopyObject().(*Server), client.MergeFromWithOptimisticLock{})
		server.Status = step.Status
		if err := r.Status().Patch(ctx, server, patch); err != nil {
			return ctrl.Result{}, err
		}
	}
	for _, event := range step.Events {
		r.events.Event(server, event.Type, event.Reason, event.Note)
	}
	return ctrl.Result{RequeueAfter: cmp.Or(step.RequeueAfter, 5*time.Second)}, nil
}
