package launcher

import (
	"bytes"
	"strings"
	"time"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

func decodeSpec(encoded *pb.DescribeResponse) sdk.Spec {
	can := encoded.GetCapabilities()
	spec := sdk.Spec{
		Name: encoded.GetName(), Version: encoded.GetVersion(), Prefixes: encoded.GetPrefixes(), RoutingHeaders: encoded.GetRoutingHeaders(),
		EventPrefix: encoded.GetEventPrefix(), KeyHeader: encoded.GetKeyHeader(),
		Capabilities: sdk.Capabilities{
			Seeks: can.GetSeeks(), Durable: can.GetDurable(), Shared: can.GetShared(), Retains: can.GetRetains(), Rebalances: can.GetRebalances(),
			Delay: can.GetDelay(), Expiry: can.GetExpiry(), HeaderModes: can.GetHeaderModes(),
			Parks: can.GetParks(), ReplaysToGroup: can.GetReplaysToGroup(), Returns: can.GetReturns(), FairPartitions: can.GetFairPartitions(),
			Waits: can.GetWaits(), Watches: can.GetWatches(), CountsFetched: can.GetCountsFetched(), Rosters: can.GetRosters(),
			Transactions: can.GetTransactions(),
			Unordered:    can.GetUnordered(), Duplicates: can.GetDuplicates(), ReleaseLosesPlace: can.GetReleaseLosesPlace(),
			DropsUnroutable: can.GetDropsUnroutable(), NoPartitions: can.GetNoPartitions(), JoinsNames: can.GetJoinsNames(),
		},
		Limits:          decodeLimits(encoded.GetLimits()),
		BinderOptions:   decodeOptions(encoded.GetBinderOptions()),
		ProducerOptions: decodeOptions(encoded.GetProducerOptions()),
		ConsumerOptions: decodeOptions(encoded.GetConsumerOptions()),
		Replies:         decodeReplies(encoded.GetReplies()),
	}
	for name, field := range encoded.GetMetadataHeaders() {
		if spec.MetadataHeaders == nil {
			spec.MetadataHeaders = map[string]sdk.Field{}
		}
		spec.MetadataHeaders[name] = sdk.Field(field)
	}
	return spec
}

func decodeLimits(l *pb.Limits) sdk.Limits {
	return sdk.Limits{
		MessageBytes: int(l.GetMessageBytes()), KeyBytes: int(l.GetKeyBytes()), HeaderBytes: int(l.GetHeaderBytes()), Headers: int(l.GetHeaders()),
		DestinationBytes: int(l.GetDestinationBytes()), GroupBytes: int(l.GetGroupBytes()), Partitions: int(l.GetPartitions()),
	}
}

func decodeReplies(r *pb.Replies) sdk.Replies {
	return sdk.Replies{
		AddressHeader: r.GetAddressHeader(), CorrelationHeader: r.GetCorrelationHeader(), EchoedHeaders: r.GetEchoedHeaders(),
		Binary: r.GetBinary(), Direct: r.GetDirect(), TemporaryPrefixes: r.GetTemporaryPrefixes(),
	}
}

func decodeOptions(encoded []*pb.Option) (options []sdk.Option) {
	for _, o := range encoded {
		options = append(options, sdk.Option{
			Name: o.GetName(), Type: sdk.OptionType(o.GetType()), Default: o.GetDefaultValue(), Doc: o.GetDoc(),
			Choices: o.GetChoices(), Aliases: o.GetAliases(), Unit: time.Duration(o.GetUnitNanos()),
			Secret: o.GetSecret(), Role: sdk.Role(o.GetRole()),
		})
	}
	return options
}

func encodeSettings(options sdk.Options) (settings []*pb.Setting) {
	for name, value := range options {
		settings = append(settings, &pb.Setting{Name: []byte(name), Value: []byte(value)})
	}
	return settings
}

func encodeTexts(texts []string) (encoded [][]byte) {
	for _, text := range texts {
		encoded = append(encoded, []byte(text))
	}
	return encoded
}

func encodeProducerSpec(spec sdk.ProducerSpec) *pb.ProduceRequest {
	return &pb.ProduceRequest{Frame: &pb.ProduceRequest_Bind{Bind: &pb.BindProducer{
		Binding:         []byte(spec.Binding),
		Destination:     []byte(spec.Destination),
		Partitioned:     spec.Partitioned,
		PartitionCount:  int64(spec.PartitionCount),
		RequiredGroups:  encodeTexts(spec.RequiredGroups),
		AllowUnroutable: spec.AllowUnroutable,
		HeaderMode:      pb.HeaderMode(spec.HeaderMode),
		NativeEncoding:  spec.NativeEncoding,
		ReturnTo:        []byte(spec.ReturnTo),
		Waiting:         []byte(spec.Waiting),
		Replies:         spec.Replies,
		Settings:        encodeSettings(spec.Options),
	}}}
}

func encodeConsumerSpec(spec sdk.ConsumerSpec) *pb.ConsumeRequest {
	return &pb.ConsumeRequest{Frame: &pb.ConsumeRequest_Bind{Bind: &pb.BindConsumer{
		Binding:        []byte(spec.Binding),
		Destination:    []byte(spec.Destination),
		Group:          []byte(spec.Group),
		MemberId:       []byte(spec.MemberID),
		Partitioned:    spec.Partitioned,
		InstanceIndex:  int64(spec.InstanceIndex),
		InstanceCount:  int64(spec.InstanceCount),
		PartitionCount: int64(spec.PartitionCount),
		Roster:         spec.Roster,
		Replies:        spec.Replies,
		Concurrency:    int64(spec.Concurrency),
		WindowMessages: int64(spec.Window.Messages),
		FirstWindow:    int64(spec.FirstWindow),
		WindowBytes:    int64(spec.Window.Bytes),
		HeaderMode:     pb.HeaderMode(spec.HeaderMode),
		Since:          wire.EncodeTime(spec.Since),
		Parked:         spec.Parked,
		Returned:       spec.Returned,
		Waiting:        []byte(spec.Waiting),
		Transactional:  spec.Transactional,
		NativeDecoding: spec.NativeDecoding,
		Settings:       encodeSettings(spec.Options),
	}}}
}

func encodeBatch(id uint64, messages []sdk.Message) (frame *wire.Frame, count int) {
	return wire.EncodeBatch(id, len(messages), func(i int, to *wire.Message) {
		m := &messages[i]
		to.Payload, to.Key, to.ContentType, to.Headers = m.Payload, m.Key, m.ContentType, m.Headers.Packed()
		to.Partition, to.Route, to.Delay, to.TTL = m.Partition, m.Route, m.Delay, m.TTL
	})
}

// decodeDeliveries appends to a list. Only the payloads share the frame's memory:
// an application may keep any other part, which must not keep the frame.
func decodeDeliveries(encoded wire.Deliveries, list []sdk.Delivery, allowed int, last *sdk.Delivery) ([]sdk.Delivery, error) {
	err := encoded.Decode(func(d *wire.Delivery) (err error) {
		if len(list) >= allowed {
			return errOverCredit
		}
		list = append(list, sdk.Delivery{})
		to := &list[len(list)-1]
		var both strings.Builder // in one allocation
		both.Grow(len(d.Headers) + len(d.BrokerID))
		both.WriteString(d.Headers)
		both.WriteString(d.BrokerID)
		texts := both.String()
		to.Headers, err = sdk.UnpackHeaders(texts[:len(d.Headers)])
		to.Payload, to.Key, to.BrokerID = d.Payload, bytes.Clone(d.Key), texts[len(d.Headers):]
		to.ContentType, to.Route, to.Source = own(d.ContentType, &last.ContentType), own(d.Route, &last.Route), own(d.Source, &last.Source)
		to.Partition, to.Delay, to.TTL = d.Partition, d.Delay, d.TTL
		to.Token, to.Offset, to.Time = sdk.Token(d.Token), d.Offset, d.Time
		to.Redelivered, to.Rounds, to.Reason, to.Fault = d.Redelivered, d.Rounds, strings.Clone(d.Reason), strings.Clone(d.Fault)
		return err
	})
	return list, err
}

// own returns a copy of text, which is the last one made if that is the same.
func own(text string, last *string) string {
	if text != *last {
		*last = strings.Clone(text)
	}
	return *last
}

// encodeSettlements groups neighbours that end in the same way, which keeps their order.
func encodeSettlements(settlements []sdk.Settlement) (runs []*pb.Settlement) {
	tokens := make([]uint64, len(settlements))
	start := 0
	for i, each := range settlements {
		tokens[i] = uint64(each.Token)
		if next := i + 1; next == len(settlements) || settlements[next].Action != each.Action || settlements[next].Reason != each.Reason {
			runs = append(runs, &pb.Settlement{Action: pb.Action(each.Action), Reason: []byte(each.Reason), Tokens: tokens[start:next]})
			start = next
		}
	}
	return runs
}
