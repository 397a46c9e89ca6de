// Package vmdrivertest runs the real driver on its mock cloud, for a controller's own tests.
package vmdrivertest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// The account that the mock cloud starts with.
const (
	Region          = "us-east-1"
	AccessKeyID     = "AKIAMOCKCLOUDEXAMPLE"
	SecretAccessKey = "mock-cloud-secret-key"
)

const timeout = time.Minute

// Spec returns a spec that the mock cloud launches.
func Spec() *vmdriverv1.VmSpec {
	return &vmdriverv1.VmSpec{
		Image:           "ami-0123456789abcdef0",
		InstanceType:    "m5.large",
		InstanceProfile: "nodes",
		Subnet:          "subnet-0123456789abcdef0",
		SecurityGroups:  []string{"sg-0123456789abcdef0"},
	}
}

// Driver is a running `vmdriver serve` on a mock cloud.
type Driver struct {
	// Client is connected to the driver, in plain text.
	*vmdriver.Client
	// Address is where the driver listens, as [vmdriver.Dial] takes it.
	Address string
	// CloudURL is where the mock cloud serves EC2, STS and its control API.
	CloudURL string

	process *os.Process
}

// Start runs `vmdriver serve --mock` with flags, on a free loopback port unless they have --listen,
// until the test ends. If the test fails, the driver's log is added to its output.
//
// The program is $VMDRIVER_TEST_BINARY, or else vmdriver on the PATH. Without one the test fails.
func Start(t testing.TB, flags ...string) *Driver {
	t.Helper()
	return serve(t, append([]string{"--mock"}, flags...), "AWS_ENDPOINT_URL=http://127.0.0.1:9")
}

// StartAnother runs a second driver on d's mock cloud, with an empty journal unless flags have
// --state-dir. It knows nothing of d's launches, like a driver whose pod has moved.
func (d *Driver) StartAnother(t testing.TB, flags ...string) *Driver {
	t.Helper()
	another := serve(t, flags, "AWS_ENDPOINT_URL="+d.CloudURL, "AWS_REGION="+Region,
		"AWS_ACCESS_KEY_ID="+AccessKeyID, "AWS_SECRET_ACCESS_KEY="+SecretAccessKey, "VMDRIVER_STATE_DIR="+t.TempDir())
	another.CloudURL = d.CloudURL
	return another
}

// Kill ends the driver with SIGKILL. If it came from [Start], the mock cloud ends with it.
func (d *Driver) Kill() {
	_ = d.process.Kill() // It fails only if the driver has already ended.
}

func serve(t testing.TB, flags []string, variables ...string) *Driver {
	t.Helper()
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--listen") }) {
		flags = append([]string{"--listen", "127.0.0.1:0"}, flags...)
	}
	command := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("VMDRIVER_TEST_BINARY"), "vmdriver"),
		append([]string{"serve"}, flags...)...)
	// Nothing is inherited: neither credentials nor settings meant for a real driver.
	command.Env = append(variables, "AWS_EC2_METADATA_DISABLED=true")
	var log bytes.Buffer
	command.Stderr = &log
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatalf("start the driver (put vmdriver on the PATH, or set VMDRIVER_TEST_BINARY): %v", err)
	}
	t.Cleanup(func() {
		_ = command.Wait() // The end of the test's context has killed it.
		if t.Failed() {
			t.Logf("the driver's log:\n%s", &log)
		}
	})

	watchdog := time.AfterFunc(timeout, func() { _ = command.Process.Kill() })
	defer watchdog.Stop()
	driver := readAddresses(stdout)
	driver.process = command.Process
	if driver.Address == "" {
		t.Fatal("the driver ended, or hung, before it listened")
	}
	if driver.Client, err = vmdriver.Dial(driver.Address); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = driver.Close() })
	return driver
}

func readAddresses(stdout io.Reader) *Driver {
	var driver Driver
	for lines := bufio.NewScanner(stdout); driver.Address == "" && lines.Scan(); {
		switch what, where, _ := strings.Cut(lines.Text(), " listening on "); what {
		case "mock cloud":
			driver.CloudURL = where
		case "vmdriver":
			driver.Address = where
		}
	}
	return &driver
}

// Control calls the mock cloud's control API at a path below /_mock/, with a JSON body or an empty
// one, and decodes the answer into reply unless that is nil. The test fails if the call does.
//
//	driver.Control(t, "POST", "faults", `{"action": "RunInstances", "effect": "throttle"}`, nil)
func (d *Driver) Control(t testing.TB, method, path, body string, reply any) {
	t.Helper()
	request, err := http.NewRequest(method, d.CloudURL+"/_mock/"+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: timeout}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode < 300 && reply != nil {
		err = json.Unmarshal(answer, reply)
	}
	if err != nil || response.StatusCode >= 300 {
		t.Fatalf("%s %s: %s: %s (%v)", method, path, response.Status, answer, err)
	}
}
