package supervisor

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	"vmdriver.invalid/vmdriver"
	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
	"vmdriver.invalid/vmdriver/vmdrivertest"
)

// supervised is the real driver, behind a script that notes the id of each run.
type supervised struct {
	*Supervisor
	t      *testing.T
	folder string
	stop   context.CancelFunc
}

// testConfig has a program that runs the driver, unless the folder has a file named "broken".
func testConfig(t *testing.T, environment ...string) Config {
	// A test's own folder can have a path that is too long for a socket.
	folder, err := os.MkdirTemp("", "supervisor")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	program := filepath.Join(folder, "program")
	script := "#!/bin/sh\necho $$ >>$FOLDER/runs\n[ -e $FOLDER/broken ] && exit 7\nexec \"$DRIVER\" \"$@\"\n"
	must(t, os.WriteFile(program, []byte(script), 0o700))
	environment = append([]string{
		"FOLDER=" + folder, "DRIVER=" + cmp.Or(os.Getenv("VMDRIVER_TEST_BINARY"), "vmdriver"),
		"PATH=" + os.Getenv("PATH"), "AWS_ENDPOINT_URL=http://127.0.0.1:9",
	}, environment...)
	return Config{Program: program, Folder: folder, Environment: environment, ProbePeriod: time.Second, RestartDelay: time.Millisecond}
}

func start(t *testing.T, config Config) supervised {
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	supervisor, err := Start(ctx, config)
	must(t, err)
	return supervised{supervisor, t, config.Folder, stop}
}

func (s supervised) runs() (ids []int) {
	text, err := os.ReadFile(filepath.Join(s.folder, "runs"))
	must(s.t, err)
	for _, field := range strings.Fields(string(text)) {
		id, err := strconv.Atoi(field)
		must(s.t, err)
		ids = append(ids, id)
	}
	return ids
}

func (s supervised) signal(signal syscall.Signal) {
	runs := s.runs()
	must(s.t, syscall.Kill(runs[len(runs)-1], signal))
}

func (s supervised) awaitRuns(count int) {
	for end := time.Now().Add(time.Minute); len(s.runs()) < count; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			s.t.Fatal("the driver was not restarted")
		}
	}
}

// ended returns the supervisor's result, and checks that no run is left, not even as a zombie.
func (s supervised) ended() (err error) {
	select {
	case err = <-s.Ended():
	case <-time.After(time.Minute):
		s.t.Fatal("the supervisor did not end")
	}
	for _, id := range s.runs() {
		if syscall.Kill(id, 0) == nil {
			s.t.Errorf("the process %d is left", id)
		}
	}
	return err
}

func TestADriverThatDiesOrHangsIsReplacedAndKeepsItsJournal(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			cloud := vmdrivertest.Start(t)
			cloud.Control(t, "PATCH", "settings", `{"hide_time": "1h"}`, nil)
			s := start(t, testConfig(t, "AWS_ENDPOINT_URL="+cloud.CloudURL))
			create := func(instanceType string) error {
				client, err := vmdriver.Dial(s.Address, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
				must(t, err)
				defer client.Close()
				key := &vmdriverv1.AccessKey{Id: vmdrivertest.AccessKeyID, Secret: vmdrivertest.SecretAccessKey}
				request := &vmdriverv1.CreateVmRequest{Name: "worker-0", Spec: vmdrivertest.Spec(), Scope: &vmdriverv1.Scope{
					Region: vmdrivertest.Region, Cluster: "test",
					Credentials: &vmdriverv1.Credentials{Source: &vmdriverv1.Credentials_AccessKey{AccessKey: key}},
				}}
				request.Spec.InstanceType = instanceType
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err = client.CreateVm(ctx, request)
				return err
			}

			must(t, create("m5.large"))
			s.signal(signal)
			s.awaitRuns(2)
			if err := create("m5.xlarge"); !vmdriver.HasReason(err, vmdriver.ReasonLaunchUnsettled) {
				t.Errorf("the new driver does not know of the hidden VM: %v", err)
			}
			s.stop()
			must(t, s.ended())
		})
	}
}

func TestADriverIsStoppedCleanlyOrElseKilled(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		s := start(t, testConfig(t))
		if hangs {
			s.signal(syscall.SIGSTOP)
		}
		s.stop()
		must(t, s.ended())
		// Only a driver that stops by itself removes its socket.
		if _, err := os.Stat(strings.TrimPrefix(s.Address, "unix://")); (err == nil) != hangs {
			t.Errorf("hangs: %v; its socket: %v", hangs, err)
		}
	}
}

func TestTheSupervisorGivesUpOnADriverThatKeepsFailing(t *testing.T) {
	config := testConfig(t)
	s := start(t, config)
	must(t, os.WriteFile(filepath.Join(s.folder, "broken"), nil, 0o600))
	s.signal(syscall.SIGKILL)
	if err := s.ended(); err == nil || !strings.Contains(err.Error(), "exit status 7") || len(s.runs()) != maxFailures {
		t.Errorf("after %d runs: %v", len(s.runs()), err)
	}

	if _, err := Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "exit status 7") {
		t.Errorf("a driver that cannot start gave %v", err)
	}
}

func TestTheDriverGetsSettingsButNoIdentity(t *testing.T) {
	settings := []string{"HTTPS_PROXY=a", "VMDRIVER_RATE_LIMIT=b", "AWS_ENDPOINT_URL_EC2=c", "AWS_CA_BUNDLE=d"}
	identity := []string{
		"AWS_ACCESS_KEY_ID=e", "AWS_PROFILE=f", "AWS_WEB_IDENTITY_TOKEN_FILE=g", "AWS_CONTAINER_CREDENTIALS_FULL_URI=h",
		"AWS_EC2_METADATA_DISABLED=false", "AWS_CONFIG_FILE=i",
	}
	want := slices.Concat(settings, []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null"})
	if got := withoutIdentity(slices.Concat(identity, settings)); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAFolderThatOthersCouldUseIsRefused(t *testing.T) {
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	folder, err := makeFolder()
	must(t, err)
	if again, err := makeFolder(); again != folder {
		t.Fatalf("the next process got %q, %v", again, err)
	}

	must(t, os.Chmod(folder, 0o777))
	if _, err := makeFolder(); err == nil {
		t.Error("a folder that anyone can write was accepted")
	}
	must(t, os.Remove(folder))
	must(t, os.Symlink(t.TempDir(), folder))
	if _, err := makeFolder(); err == nil {
		t.Error("a link was accepted")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
