// Package vmdriver is a client for the vmdriver gRPC service.
//
// Every error from a call is an [*Error], whether the driver sent it or could not be reached.
package vmdriver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	vmdriverv1 "vmdriver.invalid/vmdriver/api/v1"
)

// Client makes the calls of the driver's three services, over one connection. It is safe for
// concurrent use, and reconnects by itself. It retries no call: the caller decides, from the [Error].
type Client struct {
	vmdriverv1.DriverServiceClient
	vmdriverv1.ChoiceServiceClient
	vmdriverv1.DiagnosisServiceClient
	conn *grpc.ClientConn
}

// Dial returns a client for the driver at "host:port" or "unix:///path". It connects on the first
// call, in plain text unless options has [MutualTLS]. Options override the client's own settings.
func Dial(address string, options ...grpc.DialOption) (*Client, error) {
	target, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	// gRPC's own limit of two minutes would outlast a sidecar's restart by far.
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, 2*time.Second

	conn, err := grpc.NewClient(target, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
		grpc.WithChainUnaryInterceptor(sendStartTime, typeCallErrors),
		grpc.WithChainStreamInterceptor(typeStreamErrors),
	}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("driver address %q: %w", address, err)
	}
	return &Client{
		DriverServiceClient:    vmdriverv1.NewDriverServiceClient(conn),
		ChoiceServiceClient:    vmdriverv1.NewChoiceServiceClient(conn),
		DiagnosisServiceClient: vmdriverv1.NewDiagnosisServiceClient(conn),
		conn:                   conn,
	}, nil
}

// Close ends the connection and the calls on it.
func (c *Client) Close() error {
	return c.conn.Close()
}

// ListAllVms follows ListVms through its pages. It returns all the VMs or an error, never a part.
func (c *Client) ListAllVms(ctx context.Context, request *vmdriverv1.ListVmsRequest) ([]*vmdriverv1.Vm, error) {
	request = proto.CloneOf(request)
	var vms []*vmdriverv1.Vm
	for {
		page, err := c.ListVms(ctx, request)
		if err != nil {
			return nil, err
		}
		vms = append(vms, page.Vms...)
		if page.NextPageToken == "" {
			return vms, nil
		}
		request.PageToken = page.NextPageToken
	}
}

func parseAddress(address string) (target string, err error) {
	if strings.HasPrefix(address, "unix:///") {
		return address, nil
	}
	if host, port, err := net.SplitHostPort(address); err == nil && host != "" {
		if _, err := strconv.ParseUint(port, 10, 16); err == nil {
			return "dns:///" + address, nil
		}
	}
	return "", fmt.Errorf("driver address %q: want host:port or unix:///path", address)
}

// sendStartTime fills in start_time where the caller has not. With it the driver can tell how old a
// last_create_time is, even if this host's clock is slow.
func sendStartTime(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if timed, ok := request.(timedRequest); ok && timed.ProtoReflect().IsValid() && timed.GetStartTime() == nil {
		// The caller may send its request again, and that call needs a time of its own.
		clone := proto.Clone(timed).ProtoReflect()
		clone.Set(clone.Descriptor().Fields().ByName("start_time"), protoreflect.ValueOfMessage(timestamppb.Now().ProtoReflect()))
		request = clone.Interface()
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

type timedRequest interface {
	proto.Message
	GetStartTime() *timestamppb.Timestamp
}

func typeCallErrors(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	// gRPC fills the peer in only once the call is on a connection.
	var reached peer.Peer
	var trailers metadata.MD
	options = append([]grpc.CallOption{grpc.Peer(&reached), grpc.Trailer(&trailers)}, options...)
	if err := invoke(ctx, method, request, reply, conn, options...); err != nil {
		return fromCall(err, trailers, hasSideEffects(method) && reached.Addr != nil)
	}
	return nil
}

// hasSideEffects reads the contract's option for a method such as "/vmdriver.v1.DriverService/GetVm".
func hasSideEffects(method string) bool {
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", "."))
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		return true
	}
	options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_NO_SIDE_EFFECTS
}

func typeStreamErrors(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, fromCall(err, nil, false)
	}
	return typedStream{stream}, nil
}

type typedStream struct{ grpc.ClientStream }

func (s typedStream) SendMsg(message any) error {
	err := s.ClientStream.SendMsg(message)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return fromCall(err, nil, false)
}

func (s typedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return fromCall(err, s.Trailer(), false)
}
