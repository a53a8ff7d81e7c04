package sdk

// Replies is how a request says where its reply goes, by the convention of a
// broker's other clients. A binder need not declare any: the host then uses
// headers of its own, and plain destinations.
type Replies struct {
	// AddressHeader names where the reply goes.
	AddressHeader string
	// CorrelationHeader is repeated by the reply, and so matches it to its request.
	CorrelationHeader string
	// EchoedHeaders are repeated too.
	EchoedHeaders []string
	// Binary says that the values of the first two are bytes, not text.
	Binary bool
	// Direct says that an address names one asker's temporary subscription, not a
	// destination. See [ProducerSpec.Replies] and [ConsumerSpec.Replies].
	Direct bool
	// TemporaryPrefixes start the direct addresses that only askers have. Those are always answered.
	TemporaryPrefixes []string
}
