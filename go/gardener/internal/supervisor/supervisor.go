// Package supervisor runs the driver as a child process. Gardener gives a provider one container, and
// lets only its image be chosen, so there can be no sidecar.
package supervisor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"
)

// Config says how to run the driver.
type Config struct {
	// Program is the path of vmdriver.
	Program string
	// Folder gets the driver's socket and, unless VMDRIVER_STATE_DIR is set, its journal.
	Folder string
	// Environment is passed on to the driver, without what would give it an AWS identity.
	Environment []string

	// The driver's health is checked every ProbePeriod, and it has that long to answer.
	ProbePeriod time.Duration
	// RestartDelay is the wait before a restart. It doubles while the driver keeps failing.
	RestartDelay time.Duration
}

const (
	// A driver that has run this long has recovered from its earlier failures.
	stableAfter = time.Minute
	// After this many failures in a row the container should end, so that Kubernetes shows the fault.
	maxFailures = 5
)

// DefaultConfig finds the driver's program, and makes its folder.
func DefaultConfig() (Config, error) {
	program, err := findProgram()
	if err != nil {
		return Config{}, err
	}
	folder, err := makeFolder()
	if err != nil {
		return Config{}, fmt.Errorf("no folder for the driver's socket; set XDG_RUNTIME_DIR to one: %w", err)
	}
	return Config{
		Program:      program,
		Folder:       folder,
		Environment:  os.Environ(),
		ProbePeriod:  5 * time.Second,
		RestartDelay: 200 * time.Millisecond,
	}, nil
}

// Supervisor keeps one driver running.
type Supervisor struct {
	// Address is where the driver listens, also after a restart.
	Address string

	config Config
	ended  chan error
}

// Start returns once the driver takes calls. The driver is restarted whenever it ends or hangs, and is
// stopped when ctx ends.
func Start(ctx context.Context, config Config) (*Supervisor, error) {
	// Several machine controllers on one host share the folder and the journal, but not a driver.
	socket := filepath.Join(config.Folder, fmt.Sprintf("%d.sock", os.Getpid()))
	s := &Supervisor{Address: "unix://" + socket, config: config, ended: make(chan error, 1)}
	driver, err := startProcess(ctx, config, s.Address)
	if err != nil {
		return nil, fmt.Errorf("the driver did not start: %w", err)
	}
	go func() { s.ended <- s.supervise(ctx, driver) }()
	return s, nil
}

// Ended gets one value, when no driver runs any more: nil if ctx has ended, and otherwise why the
// supervisor has given up.
func (s *Supervisor) Ended() <-chan error {
	return s.ended
}

func (s *Supervisor) supervise(ctx context.Context, driver *process) error {
	failures := 0
	for {
		began := time.Now()
		var failure error
		if driver == nil {
			driver, failure = startProcess(ctx, s.config, s.Address)
		}
		if failure == nil {
			failure = driver.watch(ctx, s.config.ProbePeriod)
			if time.Since(began) >= stableAfter {
				failures = 0
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		driver = nil

		if failures++; failures == maxFailures {
			return fmt.Errorf("the driver has failed %d times in a row: %w", failures, failure)
		}
		klog.Errorf("Restarting the driver: %v", failure)
		select {
		case <-time.After(s.config.RestartDelay << (failures - 1)):
		case <-ctx.Done():
			return nil
		}
	}
}
