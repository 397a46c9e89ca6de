//go:build e2e

package gardener_test

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"vmdriver.invalid/vmdriver/vmdrivertest"
)

// shoot is a namespace with a machine controller, a driver and a cloud of its own.
type shoot struct {
	cloud
	namespace string
	core      *coreclient.CoreV1Client
	gardener  *machineclient.MachineV1alpha1Client
}

func startShoot(t testing.TB, driverFlags ...string) shoot {
	if test, isTest := t.(*testing.T); isTest {
		test.Parallel()
	}
	if os.Getenv("E2E_KUBECONFIG") == "" {
		t.Fatal("run this through `scripts/e2e e2e/test_go.py`")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("E2E_KUBECONFIG"))
	must(t, err)
	config.QPS = -1 // No limit, for the tests' own requests.
	s := shoot{cloud: startCloud(t, driverFlags...), core: coreclient.NewForConfigOrDie(config), gardener: machineclient.NewForConfigOrDie(config)}
	namespace, err := s.core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "shoot-"}}, metav1.CreateOptions{})
	must(t, err)
	s.namespace = namespace.Name
	return s
}

// startController runs the machine controller until the test ends or kill is called.
func (s shoot) startController(flags ...string) (metricsURL string, kill func()) {
	kubeconfig, port := os.Getenv("E2E_KUBECONFIG"), reservePort(s.t)
	command := exec.CommandContext(s.t.Context(), os.Getenv("MACHINE_CONTROLLER"), append(flags, "--driver", s.Address,
		"--control-kubeconfig", kubeconfig, "--target-kubeconfig", kubeconfig, "--namespace", s.namespace,
		"--leader-elect=false", "--address", "127.0.0.1", "--port", port, "-v", "2")...)
	var log bytes.Buffer
	command.Stderr = &log
	must(s.t, command.Start())
	s.t.Cleanup(func() {
		_ = command.Wait()
		if s.t.Failed() {
			s.t.Logf("the machine controller's log:\n%s", &log)
		}
		if strings.Contains(log.String(), vmdrivertest.SecretAccessKey) {
			s.t.Error("the secret key is in the machine controller's log")
		}
	})
	return "http://127.0.0.1:" + port + "/metrics", func() { must(s.t, command.Process.Kill()) }
}

// reservePort returns a loopback port with a closed connection on it. For a minute, Linux gives such a
// port only to a server that names it, and so not to the tests that run beside this one.
func reservePort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	// The side that closes first is the one that keeps its port.
	must(t, server.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func (s shoot) addClass(class *v1alpha1.MachineClass, secret *corev1.Secret) {
	if secret == nil {
		secret = keySecret(vmdrivertest.SecretAccessKey)
	}
	secret.Name = class.Name
	_, err := s.core.Secrets(s.namespace).Create(s.t.Context(), secret, metav1.CreateOptions{})
	must(s.t, err)
	class.SecretRef = &corev1.SecretReference{Namespace: s.namespace, Name: secret.Name}
	_, err = s.gardener.MachineClasses(s.namespace).Create(s.t.Context(), class, metav1.CreateOptions{})
	must(s.t, err)
}

func (s shoot) machines() machineclient.MachineInterface {
	return s.gardener.Machines(s.namespace)
}

// addMachine needs a name of five characters or more: the machine controller panics on a shorter one.
func (s shoot) addMachine(name, class, providerID string) {
	_, err := s.machines().Create(s.t.Context(), &v1alpha1.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.MachineSpec{Class: v1alpha1.ClassSpec{Kind: "MachineClass", Name: class}, ProviderID: providerID},
	}, metav1.CreateOptions{})
	must(s.t, err)
}

func (s shoot) await(what string, done func() bool) {
	s.t.Helper()
	poll := func(context.Context) (bool, error) { return done(), nil }
	if wait.PollUntilContextTimeout(s.t.Context(), 250*time.Millisecond, 2*time.Minute, true, poll) != nil {
		s.t.Fatalf("gave up on %s", what)
	}
}

func (s shoot) awaitMachine(name string, done func(*v1alpha1.Machine) bool) (machine *v1alpha1.Machine) {
	s.t.Helper()
	s.await("the Machine "+name, func() bool {
		var err error
		machine, err = s.machines().Get(s.t.Context(), name, metav1.GetOptions{})
		return err == nil && done(machine)
	})
	return machine
}

func (s shoot) awaitFailure(name, code, mention string) *v1alpha1.Machine {
	s.t.Helper()
	machine := s.awaitMachine(name, func(m *v1alpha1.Machine) bool {
		last := m.Status.LastOperation
		return last.State == v1alpha1.MachineStateFailed && last.ErrorCode == code && strings.Contains(last.Description, mention)
	})
	s.t.Logf("%s: %s", name, machine.Status.LastOperation.Description)
	return machine
}

// awaitPending waits for the end of the creation flow: no Node joins here.
func (s shoot) awaitPending(name string) (providerID string) {
	s.t.Helper()
	return s.awaitMachine(name, func(m *v1alpha1.Machine) bool {
		return m.Status.CurrentStatus.Phase == v1alpha1.MachinePending
	}).Spec.ProviderID
}

// watchForFailures fails the test if a Machine ever shows a failure, however briefly.
func (s shoot) watchForFailures() {
	changes, err := s.machines().Watch(s.t.Context(), metav1.ListOptions{})
	must(s.t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for change := range changes.ResultChan() {
			if m, ok := change.Object.(*v1alpha1.Machine); ok && m.Status.LastOperation.State == v1alpha1.MachineStateFailed {
				s.t.Errorf("%s showed a failure: %s", m.Name, m.Status.LastOperation.Description)
			}
		}
	}()
	s.t.Cleanup(func() { <-done }) // The end of the test's context ends the watch.
}
