package wire

import (
	"time"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// Position has the fields of sdk.Position, so that each converts to the other.
type Position struct {
	Destination     string
	Partition       int
	Offset, Backlog int64
	Consumers       int
	Owner           string
}

// Encode returns the protocol's form.
func (p Position) Encode() *pb.Position {
	return &pb.Position{
		Destination: []byte(p.Destination), Partition: int64(p.Partition), Offset: p.Offset,
		Backlog: p.Backlog, Consumers: int64(p.Consumers), Owner: []byte(p.Owner),
	}
}

// DecodePosition undoes [Position.Encode].
func DecodePosition(p *pb.Position) Position {
	return Position{
		Destination: string(p.GetDestination()), Partition: int(p.GetPartition()), Offset: p.GetOffset(),
		Backlog: p.GetBacklog(), Consumers: int(p.GetConsumers()), Owner: string(p.GetOwner()),
	}
}

// EncodeTime returns nil for the zero time.
func EncodeTime(t time.Time) *pb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return &pb.Timestamp{Seconds: t.Unix(), Nanos: int32(t.Nanosecond())}
}

// DecodeTime undoes [EncodeTime].
func DecodeTime(t *pb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return time.Unix(t.GetSeconds(), int64(t.GetNanos()))
}
