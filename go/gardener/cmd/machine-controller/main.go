// Command machine-controller is Gardener's machine controller, with vmdriver as its AWS provider.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	_ "github.com/gardener/machine-controller-manager/pkg/util/client/metrics/prometheus" // Registers metrics.
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	_ "github.com/gardener/machine-controller-manager/pkg/util/reflector/prometheus" // Registers metrics.
	_ "github.com/gardener/machine-controller-manager/pkg/util/workqueue/prometheus" // Registers metrics.
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli/flag"
	"k8s.io/component-base/logs"

	"vmdriver.invalid/vmdriver/gardener"
)

var printVersion = pflag.Bool("version", false, "Print the version, with the commit where it is known.")

// version is that of Cargo.toml, which scripts/release checks.
const version = "0.2.0"

// commit is set with -ldflags "-X main.commit=ID". Go's own record is not used, since in a source
// archive or a worktree it can be that of another repository, further up.
var commit string

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "machine-controller:", err)
		os.Exit(1)
	}
}

func run() error {
	server := options.NewMCServer()
	server.AddFlags(pflag.CommandLine)
	flag.InitFlags()
	if *printVersion {
		fmt.Println("machine-controller", describeVersion())
		return nil
	}
	logs.InitLogs()
	defer logs.FlushLogs()

	control, err := controlCluster(server)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	client, driverEnded, err := connect(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer client.Close()

	// The machine controller cannot be stopped, and returns only if it cannot start.
	failed := make(chan error, 1)
	go func() { failed <- app.Run(server, gardener.NewProvider(client, gardener.WithControlCluster(control))) }()
	select {
	case err := <-driverEnded:
		return err
	case err := <-failed:
		stop()
		<-driverEnded
		return err
	}
}

// controlCluster connects to the cluster that has the Machines. It reads the flags as the machine
// controller does.
func controlCluster(server *options.MCServer) (*machineclient.MachineV1alpha1Client, error) {
	kubeconfig := cmp.Or(server.ControlKubeconfig, server.TargetKubeconfig)
	if kubeconfig == "inClusterConfig" {
		kubeconfig = ""
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("the control cluster's kubeconfig: %w", err)
	}
	config.QPS, config.Burst = server.KubeAPIQPS, int(server.KubeAPIBurst)
	return machineclient.NewForConfig(config)
}

func describeVersion() string {
	if commit == "" {
		return version
	}
	return fmt.Sprintf("%s (%.12s)", version, commit)
}
