package gardener_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"vmdriver.invalid/vmdriver"
	"vmdriver.invalid/vmdriver/gardener"
)

// written is the API server's record that someone set a key that long ago.
func written(key string, ago time.Duration) metav1.ManagedFieldsEntry {
	at := metav1.NewTime(time.Now().Add(-ago).Truncate(time.Second))
	return metav1.ManagedFieldsEntry{Time: &at, FieldsV1: &metav1.FieldsV1{Raw: []byte(`{"f:` + key + `":{}}`)}}
}

func edit(object metav1.Object, key string, ago time.Duration) {
	object.SetManagedFields(append(object.GetManagedFields(), written(key, ago)))
}

// createdWith is the metadata of an object that was created that long ago, with that key.
func createdWith(name, key string, ago time.Duration) metav1.ObjectMeta {
	write := written(key, ago)
	return metav1.ObjectMeta{Name: name, Generation: 1, CreationTimestamp: *write.Time, ManagedFields: []metav1.ManagedFieldsEntry{write}}
}

// secretStore serves Secrets by name, as the control cluster would.
type secretStore struct {
	corev1client.SecretInterface
	byName map[string]*corev1.Secret
}

func (s secretStore) Secrets(string) corev1client.SecretInterface { return s }

func (s secretStore) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Secret, error) {
	if secret, exists := s.byName[name]; exists {
		return secret, nil
	}
	return nil, errors.New("forbidden")
}

// restart is a new provider and a new driver, with a Machine that an earlier process began on ten
// minutes ago. Its class and Secrets are an hour old.
type restart struct {
	*calls
	secrets map[string]*corev1.Secret
}

func afterRestart(cloud cloud, name string) restart {
	r := restart{cloud.calls(nil), map[string]*corev1.Secret{
		"user-data":   {ObjectMeta: createdWith("user-data", "userData", time.Hour), Data: newSecret().Data},
		"credentials": {ObjectMeta: createdWith("credentials", "accessKeyID", time.Hour)},
	}}
	r.provider = gardener.NewProvider(cloud.Client, gardener.WithControlCluster(secretStore{byName: r.secrets}, 20*time.Minute))
	r.class.ObjectMeta = createdWith("pool", "providerSpec", time.Hour)
	r.class.SecretRef = &corev1.SecretReference{Name: "user-data"}
	r.class.CredentialsSecretRef = &corev1.SecretReference{Name: "credentials"}
	r.machine.ObjectMeta = createdWith(name, "class", 11*time.Minute)
	r.machine.UID = newMachine(name).UID
	edit(r.machine, "finalizers", 10*time.Minute)
	return r
}

// begin makes the Machine one that got its finalizer that long ago.
func (r restart) begin(ago time.Duration) {
	r.machine.ManagedFields[1] = written("finalizers", ago)
}

func TestAfterARestartACreateWaitsIfItsSpecMayHaveChanged(t *testing.T) {
	shared := startCloud(t)
	for name, change := range map[string]func(restart){
		"class":                func(r restart) { edit(r.class, "providerSpec", time.Minute) },
		"other-secret":         func(r restart) { edit(r.class, "secretRef", time.Minute) },
		"key-removed":          func(r restart) { r.class.Generation++ },
		"class-without-times":  func(r restart) { r.class.ManagedFields = nil },
		"user-data":            func(r restart) { edit(r.secrets["user-data"], "userData", time.Minute) },
		"overriding-user-data": func(r restart) { edit(r.secrets["credentials"], "userData", time.Minute) },
		"secret-without-times": func(r restart) { r.secrets["user-data"].ManagedFields = nil },
		"unreadable-secret":    func(r restart) { delete(r.secrets, "user-data") },
		"no-control-cluster":   func(r restart) { r.provider = gardener.NewProvider(r.Client) },
		"other-class":          func(r restart) { edit(r.machine, "class", time.Minute) },
		"placement":            func(r restart) { edit(r.machine, "machine.sapcloud.io/awsPlacement", time.Minute) },
		"in-the-same-second": func(r restart) {
			edit(r.class, "providerSpec", time.Minute)
			r.machine.ManagedFields[1].Time = r.class.ManagedFields[1].Time
		},
		"token-expired": func(r restart) { r.begin(21 * time.Minute) },
		"short-token-expired": func(r restart) {
			r.machine.Spec.MachineConfiguration = &v1alpha1.MachineConfiguration{MachineCreationTimeout: &metav1.Duration{Duration: time.Minute}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := afterRestart(cloud{shared.Driver, t}, name)
			change(r)
			wantCode(t, r.create(), codes.Unavailable, "LaunchUnsettled")
		})
	}
	shared.wantLive()
}

func TestAfterARestartOtherCreatesDoNotWait(t *testing.T) {
	shared := startCloud(t)
	for name, change := range map[string]func(restart){
		"nothing-changed":    func(restart) {},
		"new-credentials":    func(r restart) { edit(r.secrets["credentials"], "accessKeyID", time.Minute) },
		"finalizers":         func(r restart) { edit(r.class, "finalizers", 0); edit(r.secrets["user-data"], "finalizers", 0) },
		"changed-long-ago":   func(r restart) { edit(r.class, "providerSpec", 9*time.Minute) },
		"younger-machine":    func(r restart) { edit(r.class, "providerSpec", 2*time.Minute); r.begin(time.Minute) },
		"not-begun-by-other": func(r restart) { delete(r.secrets, "user-data"); r.begin(-time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			r := afterRestart(cloud{shared.Driver, t}, name)
			change(r)
			must(t, r.create())
		})
	}
}

func TestAfterARestartADeleteWaitsForAVmThatMayBeHidden(t *testing.T) {
	cloud := startCloud(t)
	wantCode(t, afterRestart(cloud, "no-id").delete(), codes.Unavailable, "LaunchUnsettled")

	withID := func(name string, storedAgo time.Duration) restart {
		r := afterRestart(cloud, name)
		r.machine.Spec.ProviderID = "aws:///us-east-1/i-0123456789abcdef0"
		edit(r.machine, "providerID", storedAgo)
		return r
	}
	wantCode(t, withID("new-id", time.Minute).delete(), codes.Unavailable, "VmNotVisible")
	must(t, withID("old-id", 9*time.Minute).delete())
}

func TestTheProviderTellsADriverWithoutItsJournalOfAHiddenLaunch(t *testing.T) {
	c := startCloud(t).calls(nil)
	// The provider runs on, while its calls go to whichever driver is current.
	current := dialConnection(t, c.Address)
	client, err := vmdriver.Dial(c.Address, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return current.Invoke(ctx, method, request, reply, options...)
		}))
	must(t, err)
	defer client.Close()
	c.provider = gardener.NewProvider(client)
	loseReply(c)
	current = dialConnection(t, c.StartAnother(t).Address)

	unchanged := c.class
	c.class = newClass("pool", object{"machineType": "m5.xlarge"})
	for range 5 {
		wantCode(t, c.create(), codes.Unavailable, "LaunchUnsettled")
	}
	wantCode(t, c.delete(), codes.Unavailable, "LaunchUnsettled")

	c.class = unchanged
	must(t, c.create())
	c.wantLive(c.machine.Spec.ProviderID)
}

func dialConnection(t *testing.T, address string) *grpc.ClientConn {
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}
