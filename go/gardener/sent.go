package gardener

// This file records on a Machine which spec is about to be sent for it. The next process can then tell
// whether its own spec is the same, whatever has changed meanwhile: the class, a Secret, the bootstrap
// token, or the release.

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

const (
	// sentSpecAnnotation holds a sentSpec, as "HASH" or "HASH TIME".
	sentSpecAnnotation = "vmdriver.internal/sent-spec"
	// The API server keeps one time for each writer. The machine controller's tells when it put its
	// finalizer on the Machine, so the provider writes under another name.
	fieldManager = "vmdriver"
)

// sentSpec is what a process records before it sends a create. It is zero if none was ever sent.
type sentSpec struct {
	hash string
	// anotherSentAt is when the latest create of another spec began, if one may have launched a VM.
	anotherSentAt time.Time
}

func parseSentSpec(annotation string) sentSpec {
	hash, timeText, hasTime := strings.Cut(annotation, " ")
	anotherSentAt, err := time.Parse(time.RFC3339Nano, timeText)
	if hasTime && err != nil {
		// The whole text equals no spec's hash, so every create counts as one of another spec.
		return sentSpec{hash: annotation}
	}
	return sentSpec{hash, anotherSentAt}
}

func (s sentSpec) String() string {
	if s.anotherSentAt.IsZero() {
		return s.hash
	}
	return s.hash + " " + s.anotherSentAt.UTC().Format(time.RFC3339Nano)
}

// creates is what the record says of a process that may have gone on sending the spec until takeover.
func (s sentSpec) creates(takeover time.Time) creates {
	if s.hash == "" {
		return creates{}
	}
	return creates{latestSpec: s.hash, latest: takeover, latestOfAnotherSpec: s.anotherSentAt}
}

// updateSentSpec replaces the Machine's record with what next makes of it. The machine controller's
// cached copy may lack the latest record, so the last call of next gets the one that is really stored.
//
// It returns the updated Machine, so that the machine controller's next write does not conflict with
// this one. If the cached copy was stale it returns that copy, since such a write has to conflict.
func updateSentSpec(ctx context.Context, machines machineclient.MachineInterface, cached *v1alpha1.Machine,
	next func(stored sentSpec) sentSpec) (*v1alpha1.Machine, error) {
	// For a new Machine one request is enough, since the write succeeds only if the copy is current.
	if cached.Annotations[sentSpecAnnotation] == "" {
		updated, err := writeSentSpec(ctx, machines, cached, next(sentSpec{}))
		if !apierrors.IsConflict(err) {
			return updated, err
		}
	}
	result := cached
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := machines.Get(ctx, cached.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if current.UID != cached.UID {
			return errors.New("another Machine has taken its name")
		}
		stored := current.Annotations[sentSpecAnnotation]
		wanted := next(parseSentSpec(stored))
		if wanted.String() == stored {
			return nil
		}
		updated, err := writeSentSpec(ctx, machines, current, wanted)
		if err == nil && current.ResourceVersion == cached.ResourceVersion {
			result = updated
		}
		return err
	})
	return result, err
}

// writeSentSpec fails with a conflict unless machine is the latest version.
func writeSentSpec(ctx context.Context, machines machineclient.MachineInterface, machine *v1alpha1.Machine, sent sentSpec) (*v1alpha1.Machine, error) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
		"resourceVersion": machine.ResourceVersion,
		"annotations":     map[string]string{sentSpecAnnotation: sent.String()},
	}})
	if err != nil {
		return nil, err
	}
	return machines.Patch(ctx, machine.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
}
