// Command machine-controller is Gardener's machine controller, with vmdriver as its AWS provider.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	_ "github.com/gardener/machine-controller-manager/pkg/util/client/metrics/prometheus" // Registers metrics.
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	_ "github.com/gardener/machine-controller-manager/pkg/util/reflector/prometheus" // Registers metrics.
	_ "github.com/gardener/machine-controller-manager/pkg/util/workqueue/prometheus" // Registers metrics.
	"github.com/spf13/pflag"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli/flag"
	"k8s.io/component-base/logs"

	"vmdriver.invalid/vmdriver"
	"vmdriver.invalid/vmdriver/gardener"
)

var (
	address  = pflag.String("driver", "127.0.0.1:50051", "Where vmdriver listens: host:port or unix:///path.")
	caFile   = pflag.String("driver-tls-ca", "", "The authority that signed the driver's certificate, for mutual TLS.")
	certFile = pflag.String("driver-tls-cert", "", "The certificate to present to the driver.")
	keyFile  = pflag.String("driver-tls-key", "", "The key of that certificate.")

	printVersion = pflag.Bool("version", false, "Print the version, with the commit where it is known.")
)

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

	client, err := dial()
	if err != nil {
		return err
	}
	defer client.Close()
	control, err := controlCluster(server)
	if err != nil {
		return err
	}
	creationTimeout := server.SafetyOptions.MachineCreationTimeout.Duration
	return app.Run(server, gardener.NewProvider(client, gardener.WithControlCluster(control, creationTimeout)))
}

// controlCluster connects to the cluster that has the Machines. It reads the flags as the machine
// controller does.
func controlCluster(server *options.MCServer) (*corev1client.CoreV1Client, error) {
	kubeconfig := cmp.Or(server.ControlKubeconfig, server.TargetKubeconfig)
	if kubeconfig == "inClusterConfig" {
		kubeconfig = ""
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("the control cluster's kubeconfig: %w", err)
	}
	config.QPS, config.Burst = server.KubeAPIQPS, int(server.KubeAPIBurst)
	return corev1client.NewForConfig(config)
}

func describeVersion() string {
	if commit == "" {
		return version
	}
	return fmt.Sprintf("%s (%.12s)", version, commit)
}

func dial() (*vmdriver.Client, error) {
	if *caFile == "" && *certFile == "" && *keyFile == "" {
		return vmdriver.Dial(*address)
	}
	if *caFile == "" || *certFile == "" || *keyFile == "" {
		return nil, errors.New("--driver-tls-ca, --driver-tls-cert and --driver-tls-key go together")
	}
	tls, err := vmdriver.MutualTLS(*caFile, *certFile, *keyFile)
	if err != nil {
		return nil, err
	}
	return vmdriver.Dial(*address, tls)
}
