package main

import (
	"context"
	"errors"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"vmdriver.invalid/vmdriver"
	"vmdriver.invalid/vmdriver/gardener/internal/supervisor"
)

var (
	address  = pflag.String("driver", "", "Where a running vmdriver listens: host:port or unix:///path. Unless it is given, this program runs a driver of its own.")
	caFile   = pflag.String("driver-tls-ca", "", "The authority that signed the driver's certificate, for mutual TLS.")
	certFile = pflag.String("driver-tls-cert", "", "The certificate to present to the driver.")
	keyFile  = pflag.String("driver-tls-key", "", "The key of that certificate.")
)

// connect returns a client for the driver that the flags name, or else starts one. The channel says
// when this program should exit: after ctx has ended and its own driver has stopped, or with an error.
func connect(ctx context.Context) (*vmdriver.Client, <-chan error, error) {
	options, err := tlsOptions()
	if err != nil {
		return nil, nil, err
	}
	options = append(options, grpc.WithChainUnaryInterceptor(withholdErrorsAfter(ctx)))
	if *address != "" {
		ended := make(chan error)
		context.AfterFunc(ctx, func() { close(ended) })
		client, err := vmdriver.Dial(*address, options...)
		return client, ended, err
	}

	config, err := supervisor.DefaultConfig()
	if err != nil {
		return nil, nil, err
	}
	driver, err := supervisor.Start(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	// A restart is short, and either succeeds or ends this program. So calls wait for it, where a failure
	// would put their Machines in CrashLoopBackOff.
	options = append(options, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	client, err := vmdriver.Dial(driver.Address, options...)
	return client, driver.Ended(), err
}

// withholdErrorsAfter keeps a call that fails during the shutdown from returning. The machine controller
// works on until the process exits, and would show the shutdown on the Machine as a failure.
func withholdErrorsAfter(shutdown context.Context) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
		invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		err := invoke(ctx, method, request, reply, conn, options...)
		if err != nil && shutdown.Err() != nil {
			<-ctx.Done()
		}
		return err
	}
}

func tlsOptions() ([]grpc.DialOption, error) {
	if *caFile == "" && *certFile == "" && *keyFile == "" {
		return nil, nil
	}
	if *address == "" || *caFile == "" || *certFile == "" || *keyFile == "" {
		return nil, errors.New("mutual TLS needs all of --driver, --driver-tls-ca, --driver-tls-cert and --driver-tls-key")
	}
	tls, err := vmdriver.MutualTLS(*caFile, *certFile, *keyFile)
	return []grpc.DialOption{tls}, err
}
