package sdk

import (
	"strings"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

func encodeSpec(spec Spec) *pb.DescribeResponse {
	can := spec.Capabilities
	encoded := &pb.DescribeResponse{
		Name: spec.Name, Version: spec.Version, Prefixes: spec.Prefixes, RoutingHeaders: spec.RoutingHeaders, EventPrefix: spec.EventPrefix,
		KeyHeader: spec.KeyHeader,
		Capabilities: &pb.Capabilities{
			Seeks: can.Seeks, Durable: can.Durable, Shared: can.Shared, Retains: can.Retains, Rebalances: can.Rebalances,
			Delay: can.Delay, Expiry: can.Expiry, HeaderModes: can.HeaderModes,
			Parks: can.Parks, ReplaysToGroup: can.ReplaysToGroup, Returns: can.Returns, FairPartitions: can.FairPartitions,
			Waits: can.Waits, Watches: can.Watches, CountsFetched: can.CountsFetched, Rosters: can.Rosters,
			Transactions: can.Transactions,
			Unordered:    can.Unordered, Duplicates: can.Duplicates, ReleaseLosesPlace: can.ReleaseLosesPlace,
			DropsUnroutable: can.DropsUnroutable, NoPartitions: can.NoPartitions, JoinsNames: can.JoinsNames,
		},
		Limits:          encodeLimits(spec.Limits),
		BinderOptions:   encodeOptions(spec.BinderOptions),
		ProducerOptions: encodeOptions(spec.ProducerOptions),
		ConsumerOptions: encodeOptions(spec.ConsumerOptions),
		MetadataHeaders: map[string]string{},
		Replies:         encodeReplies(spec.Replies),
	}
	for name, field := range spec.MetadataHeaders {
		encoded.MetadataHeaders[name] = string(field)
	}
	return encoded
}

func encodeLimits(l Limits) *pb.Limits {
	return &pb.Limits{
		MessageBytes: int64(l.MessageBytes), KeyBytes: int64(l.KeyBytes), HeaderBytes: int64(l.HeaderBytes), Headers: int64(l.Headers),
		DestinationBytes: int64(l.DestinationBytes), GroupBytes: int64(l.GroupBytes), Partitions: int64(l.Partitions),
	}
}

func encodeReplies(r Replies) *pb.Replies {
	return &pb.Replies{
		AddressHeader: r.AddressHeader, CorrelationHeader: r.CorrelationHeader, EchoedHeaders: r.EchoedHeaders,
		Binary: r.Binary, Direct: r.Direct, TemporaryPrefixes: r.TemporaryPrefixes,
	}
}

func encodeOptions(options []Option) (encoded []*pb.Option) {
	for _, o := range options {
		encoded = append(encoded, &pb.Option{
			Name: o.Name, Type: string(o.Type), DefaultValue: o.Default, Doc: strings.ToValidUTF8(o.Doc, "?"),
			Choices: o.Choices, Aliases: o.Aliases, UnitNanos: int64(o.Unit), Secret: o.Secret, Role: string(o.Role),
		})
	}
	return encoded
}

func decodeSettings(settings []*pb.Setting) Options {
	options := make(Options, len(settings))
	for _, setting := range settings {
		options[string(setting.GetName())] = string(setting.GetValue())
	}
	return options
}

func decodeTexts(encoded [][]byte) (texts []string) {
	for _, text := range encoded {
		texts = append(texts, string(text))
	}
	return texts
}

func decodeProducerSpec(bind *pb.BindProducer) ProducerSpec {
	return ProducerSpec{
		Binding:         string(bind.GetBinding()),
		Destination:     string(bind.GetDestination()),
		Partitioned:     bind.GetPartitioned(),
		PartitionCount:  int(bind.GetPartitionCount()),
		RequiredGroups:  decodeTexts(bind.GetRequiredGroups()),
		AllowUnroutable: bind.GetAllowUnroutable(),
		HeaderMode:      HeaderMode(bind.GetHeaderMode()),
		NativeEncoding:  bind.GetNativeEncoding(),
		ReturnTo:        string(bind.GetReturnTo()),
		Waiting:         string(bind.GetWaiting()),
		Replies:         bind.GetReplies(),
		Options:         decodeSettings(bind.GetSettings()),
	}
}

func decodeConsumerSpec(bind *pb.BindConsumer) ConsumerSpec {
	return ConsumerSpec{
		Binding:        string(bind.GetBinding()),
		Destination:    string(bind.GetDestination()),
		Group:          string(bind.GetGroup()),
		MemberID:       string(bind.GetMemberId()),
		Partitioned:    bind.GetPartitioned(),
		InstanceIndex:  int(bind.GetInstanceIndex()),
		InstanceCount:  int(bind.GetInstanceCount()),
		PartitionCount: int(bind.GetPartitionCount()),
		Roster:         bind.GetRoster(),
		Replies:        bind.GetReplies(),
		Concurrency:    int(bind.GetConcurrency()),
		Window:         Limit{Messages: int(bind.GetWindowMessages()), Bytes: int(bind.GetWindowBytes())},
		FirstWindow:    int(bind.GetFirstWindow()),
		HeaderMode:     HeaderMode(bind.GetHeaderMode()),
		Since:          wire.DecodeTime(bind.GetSince()),
		Parked:         bind.GetParked(),
		Returned:       bind.GetReturned(),
		Waiting:        string(bind.GetWaiting()),
		Transactional:  bind.GetTransactional(),
		NativeDecoding: bind.GetNativeDecoding(),
		Options:        decodeSettings(bind.GetSettings()),
	}
}

func decodeBatch(batch wire.Batch) (id uint64, messages []Message, err error) {
	messages = make([]Message, 0, batch.Len())
	id, err = batch.Decode(func(m *wire.Message) {
		messages = append(messages, Message{})
		to := &messages[len(messages)-1]
		// The host packed these headers from a Headers value, so they need no check.
		to.Payload, to.Key, to.ContentType, to.Headers.packed = m.Payload, m.Key, m.ContentType, m.Headers
		to.Partition, to.Route, to.Delay, to.TTL = m.Partition, m.Route, m.Delay, m.TTL
	})
	return id, messages, err
}

func encodeDeliveries(deliveries []Delivery) (frame *wire.Frame, count int) {
	return wire.EncodeDeliveries(len(deliveries), func(i int, to *wire.Delivery) {
		d := &deliveries[i]
		to.Payload, to.Key, to.ContentType, to.Headers = d.Payload, d.Key, d.ContentType, d.Headers.packed
		to.Partition, to.Route, to.Delay, to.TTL = d.Partition, d.Route, d.Delay, d.TTL
		to.Token, to.Source, to.Offset, to.Time = uint64(d.Token), d.Source, d.Offset, d.Time
		to.Redelivered, to.Rounds, to.Reason, to.Fault, to.BrokerID = d.Redelivered, d.Rounds, d.Reason, d.Fault, d.BrokerID
	})
}

func appendSettlements(settlements []Settlement, runs []*pb.Settlement) []Settlement {
	for _, run := range runs {
		action, reason := Action(run.GetAction()), string(run.GetReason())
		for _, token := range run.GetTokens() {
			settlements = append(settlements, Settlement{Token: Token(token), Action: action, Reason: reason})
		}
	}
	return settlements
}
