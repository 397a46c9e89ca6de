package gardener

// This file finds out when a Machine's spec last changed, from the times that the API server keeps
// in each object's managedFields.

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

// cacheLag is how long after a change a machine controller may still have used its cached copy.
const cacheLag = 30 * time.Second

// lastChange returns when anything that goes into the Machine's spec last changed. If it cannot
// tell, it returns the present.
func (h *history) lastChange(ctx context.Context, machine *v1alpha1.Machine, class *v1alpha1.MachineClass) time.Time {
	changed, isKnown := lastWrite(class, "providerSpec", "secretRef", "credentialsSecretRef")
	// An edit that only removes a key raises the generation, but leaves no time.
	hasUndatedEdit := class.Generation > 1 && !changed.After(class.CreationTimestamp.Time)
	if !isKnown || hasUndatedEdit || h.secrets == nil || h.mayHaveNewBootstrapToken(machine) {
		return time.Now()
	}
	if edited, isKnown := lastWrite(machine, "class", placementAnnotation); isKnown {
		changed = later(changed, edited)
	}
	// The machine controller merges the two Secrets, so either can hold the user data.
	for _, reference := range []*corev1.SecretReference{class.SecretRef, class.CredentialsSecretRef} {
		if reference != nil {
			changed = later(changed, h.lastChangeOfUserData(ctx, reference))
		}
	}
	return changed
}

// lastChangeOfUserData reads the Secret, since the machine controller gives a provider only its data.
// Credentials are no part of a spec, so a Secret that has nothing else never counts as changed.
func (h *history) lastChangeOfUserData(ctx context.Context, reference *corev1.SecretReference) time.Time {
	secret, err := h.secrets.Secrets(reference.Namespace).Get(ctx, reference.Name, metav1.GetOptions{})
	if err != nil {
		klog.Warningf("Assuming that the Secret %s/%s has changed: %v", reference.Namespace, reference.Name, err)
		return time.Now()
	}
	changed, isKnown := lastWrite(secret, userDataKey)
	if !isKnown && secret.Data[userDataKey] != nil {
		return time.Now()
	}
	return changed
}

// mayHaveNewBootstrapToken says whether the Machine's first bootstrap token may have expired. The
// machine controller then makes another, and puts that in the user data.
func (h *history) mayHaveNewBootstrapToken(machine *v1alpha1.Machine) bool {
	lifetime := h.creationTimeout
	if settings := machine.Spec.MachineConfiguration; settings != nil && settings.MachineCreationTimeout != nil {
		lifetime = settings.MachineCreationTimeout.Duration
	}
	return time.Since(begunAt(machine)) >= lifetime
}

// lastWrite returns a time since which none of these keys has been set in the object.
func lastWrite(object metav1.Object, keys ...string) (last time.Time, isKnown bool) {
	times := writeTimes(object, keys...)
	if len(times) == 0 {
		return time.Time{}, false
	}
	last = slices.MaxFunc(times, time.Time.Compare)
	// Kubernetes keeps whole seconds, so an edit is rounded up. The object's creation is not: a class
	// and its first Machines are often made in one second, and no create comes before its class.
	if last.After(object.GetCreationTimestamp().Time) {
		last = last.Add(time.Second)
	}
	return last, true
}

// writeTimes returns, for each writer that has set one of these keys, when it last changed the object.
func writeTimes(object metav1.Object, keys ...string) []time.Time {
	var times []time.Time
	for _, write := range object.GetManagedFields() {
		hasSet := func(key string) bool { return bytes.Contains(write.FieldsV1.Raw, []byte(`"f:`+key+`"`)) }
		if write.Time != nil && write.FieldsV1 != nil && slices.ContainsFunc(keys, hasSet) {
			times = append(times, write.Time.Time)
		}
	}
	return times
}
