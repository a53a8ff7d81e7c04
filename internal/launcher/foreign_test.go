package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// foreign is a plugin as one in another language would be: without the sdk,
// go-plugin or a health service. Its destinations name ways to break the protocol.
type foreign struct {
	pb.UnimplementedBinderServiceServer
}

func serveForeign() {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", filepath.Join(os.Getenv("PLUGIN_UNIX_SOCKET_DIR"), "s"))
	if err != nil {
		panic(err)
	}
	server := grpc.NewServer(wire.ServerOptions()...)
	pb.RegisterBinderServiceServer(server, foreign{})
	// Neither the certificate, which nobody asked for, nor the log line may panic go-plugin.
	fmt.Printf("1|1|unix|%s|grpc|%s\n", listener.Addr(), strings.Repeat("A", 80))
	fmt.Fprintln(os.Stderr, `{"@message": 1}`)
	_ = server.Serve(listener)
}

func (foreign) Lifeline(_ *pb.LifelineRequest, stream grpc.ServerStreamingServer[pb.LifelineResponse]) error {
	_ = stream.Send(&pb.LifelineResponse{})
	<-stream.Context().Done()
	os.Exit(0)
	return nil
}

func (foreign) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	return &pb.DescribeResponse{Name: "foreign"}, nil
}

func (foreign) Open(context.Context, *pb.OpenRequest) (*pb.OpenResponse, error) {
	return &pb.OpenResponse{}, nil
}

func (foreign) Close(context.Context, *pb.CloseRequest) (*pb.CloseResponse, error) {
	return &pb.CloseResponse{}, nil
}

// misbehave binds, waits for one request, and answers it with a fault.
func misbehave(stream grpc.ServerStream, bound, fault any) error {
	_ = stream.SendMsg(bound)
	if err := stream.RecvMsg(new(wire.Frame)); err != nil || fault == nil {
		return err
	}
	_ = stream.SendMsg(fault)
	<-stream.Context().Done()
	return nil
}

func (foreign) Produce(stream grpc.BidiStreamingServer[pb.ProduceRequest, pb.ProduceResponse]) error {
	first, _ := stream.Recv()
	bound := &pb.ProduceResponse{Frame: &pb.ProduceResponse_Bound{Bound: &pb.Bound{}}}
	return misbehave(stream, bound, producerFaults[string(first.GetBind().GetDestination())])
}

func (foreign) Consume(stream grpc.BidiStreamingServer[pb.ConsumeRequest, pb.ConsumeResponse]) error {
	first, _ := stream.Recv()
	if string(first.GetBind().GetDestination()) == "no answer to bind" {
		return stream.Send(deliver())
	}
	bound := &pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Bound{Bound: &pb.Bound{}}}
	return misbehave(stream, bound, consumerFaults[string(first.GetBind().GetDestination())])
}

func outcome(id uint64, failures ...*pb.SendFailure) *pb.ProduceResponse {
	return &pb.ProduceResponse{Frame: &pb.ProduceResponse_Outcome{Outcome: &pb.Outcome{BatchId: id, Failures: failures}}}
}

func deliver(deliveries ...*pb.Delivery) *pb.ConsumeResponse {
	return &pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Deliveries{Deliveries: &pb.Deliveries{Deliveries: deliveries}}}
}

func settled(id uint64, failures ...*pb.SettleFailure) *pb.ConsumeResponse {
	return &pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Settled{Settled: &pb.Settled{Id: id, Failures: failures}}}
}

// The faults are listed by what the host should say about them.
var producerFaults = map[string]any{
	"batch 7, which is not in flight": outcome(7),
	"index 1 in a batch of 1":         outcome(1, &pb.SendFailure{Index: 1}),
	"the binder gave no reason":       outcome(1, &pb.SendFailure{}),
	"unbound without being asked":     &pb.ProduceResponse{Frame: &pb.ProduceResponse_Unbound{Unbound: &pb.Unbound{}}},
	"broke the protocol":              &wire.Frame{0xff},
	"ended a stream early":            nil,
}

var consumerFaults = map[string]any{
	"more than its credit":    deliver(&pb.Delivery{Token: 1}, &pb.Delivery{Token: 2}, &pb.Delivery{Token: 3}),
	"than its credit allowed": deliver(&pb.Delivery{Token: 1, Message: &pb.Message{Payload: make([]byte, 10)}}, &pb.Delivery{Token: 2}),
	"5 came after 5":          deliver(&pb.Delivery{Token: 5}, &pb.Delivery{Token: 5}),
	"0 came after 0":          deliver(&pb.Delivery{}),
	"not a valid Headers":     deliver(&pb.Delivery{Token: 1, Message: &pb.Message{Headers: []byte{10, 9}}}),
	"from partition -2":       deliver(&pb.Delivery{Token: 1, Message: &pb.Message{Partition: new(int64(-2))}}),
	"not valid protobuf":      &wire.Frame{0x12, 2, 0x0a, 9},
	"answered request 4":      settled(4),
	"token 8":                 settled(1, &pb.SettleFailure{Token: 8}),
	"answered request 1":      &pb.ConsumeResponse{Frame: &pb.ConsumeResponse_Backlog{Backlog: &pb.Backlog{Id: 1}}},
	"to an ordinary consumer": &pb.ConsumeResponse{Frame: &pb.ConsumeResponse_EndOfParked{EndOfParked: &pb.EndOfParked{}}},
	"ended a stream early":    nil,
}

func TestBreakingTheProtocolEndsOnlyThatStream(t *testing.T) {
	if mutualTLS {
		t.Skip("the foreign plugin has no TLS")
	}
	f := open(t, manifest("foreign"), nil)
	for fault := range producerFaults {
		wantError(t, errors.Join(f.outcomes(f.send(f.producer(fault), texts("a")...))...), fault)
	}
	for fault := range consumerFaults {
		consumer := f.consumer(fault)
		var err error
		if fault == "token 8" || fault == "answered request 1" {
			_, err = consumer.Settle(f.ctx, []sdk.Settlement{{Token: 1, Action: sdk.Ack}})
		} else {
			_, err = consumer.Receive(f.ctx, sdk.Limit{Messages: 2, Bytes: 10})
		}
		wantError(t, err, fault)
		if errors.Is(err, io.EOF) {
			t.Errorf("%v passes for the end of parked messages", err)
		}
		wantError(t, consumer.Close(f.ctx), "broke the protocol")
	}
	_, err := f.binder.BindConsumer(f.ctx, sdk.ConsumerSpec{Destination: "no answer to bind"})
	wantError(t, err, "was not bound")
	if err := f.binder.(sdk.Pinger).Ping(f.ctx); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
	check(t, f.Stop(f.ctx))
	wantError(t, f.Err(), "exit status 0")
}
