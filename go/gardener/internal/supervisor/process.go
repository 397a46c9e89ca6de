package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	startTimeout = 30 * time.Second
	// A driver that misses this many health checks in a row has hung.
	maxMissedProbes = 3

	// Gardener gives the pod five seconds to stop. The driver has shutdownTimeout to finish its launches
	// and see them in EC2, and needs up to a second more for its last replies.
	shutdownTimeout = 3 * time.Second
	killAfter       = 4200 * time.Millisecond
)

// process is one run of the driver.
type process struct {
	address string
	command *exec.Cmd
	// exited is closed when the process has been reaped and its log passed on.
	exited chan struct{}
}

// startProcess returns a driver that takes calls. If it fails, it leaves no process.
func startProcess(ctx context.Context, config Config, address string) (*process, error) {
	command := exec.Command(config.Program, "serve", "--listen="+address, "--shutdown-timeout="+shutdownTimeout.String())
	command.Env = withoutIdentity(config.Environment)
	command.SysProcAttr = processAttributes()
	log, err := command.StderrPipe()
	if err != nil {
		return nil, err
	}
	p := &process{address: address, command: command, exited: make(chan struct{})}

	started := make(chan error)
	go func() {
		// Linux signals the child when the thread that started it ends, so this keeps that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		started <- err
		if err == nil {
			relayLog(log)
			_ = command.Wait() // ProcessState has the result.
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}

	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		select {
		case <-p.exited:
			return false, p.exitError()
		default:
			return p.probe(ctx, config.ProbePeriod) == nil, nil
		}
	})
	if err != nil {
		p.kill()
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("it took no calls within %v", startTimeout)
		}
		return nil, err
	}
	return p, nil
}

// watch returns when the process has ended, and says why. It ends the process if that hangs, or when
// ctx ends.
func (p *process) watch(ctx context.Context, probePeriod time.Duration) error {
	ticker := time.NewTicker(probePeriod)
	defer ticker.Stop()
	for missed := 0; ; {
		select {
		case <-p.exited:
			return p.exitError()
		case <-ctx.Done():
			p.stop()
			return ctx.Err()
		case <-ticker.C:
		}
		err := p.probe(ctx, probePeriod)
		if err == nil || ctx.Err() != nil {
			missed = 0
		} else if missed++; missed == maxMissedProbes {
			p.kill()
			return fmt.Errorf("it failed %d health checks in a row: %w", missed, err)
		}
	}
}

// probe uses a new connection each time, so it also finds a driver that accepts none or has lost its
// socket. Bad credentials and an outage of AWS never fail it.
func (p *process) probe(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	connection, err := grpc.NewClient(p.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer connection.Close()
	answer, err := health.NewHealthClient(connection).Check(ctx, &health.HealthCheckRequest{})
	if err == nil && answer.Status != health.HealthCheckResponse_SERVING {
		return errors.New("it is shutting down")
	}
	return err
}

// stop lets the driver finish its launches. A signal fails only if the process has already ended.
func (p *process) stop() {
	_ = p.command.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(killAfter):
		p.kill()
	}
}

// kill is safe at any moment, since the driver writes each launch to its journal before sending it.
func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}

func (p *process) exitError() error {
	return fmt.Errorf("it ended with %v", p.command.ProcessState)
}
