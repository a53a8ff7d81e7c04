package cases

// rule is one numbered sentence of the binder specification. A test keeps
// docs/reference/specification.md in step with this list.
type rule struct{ number, text string }

var rules = []rule{
	{"1.1", "The spec has a name, and capabilities that agree. Its options have distinct names and valid defaults, and its metadata headers name known fields."},
	{"1.2", "Binding succeeds on a reachable broker: in any order, concurrently, and on existing topology, whose messages it keeps."},
	{"1.3", "The context of a Bind call bounds that call, not the producer or consumer that it returns."},
	{"1.4", "A healthy producer, consumer or binder closes without error, and closing one leaves the others working."},
	{"1.5", "A message reaches only the destination that it was sent to."},
	{"1.6", "Ping succeeds while the broker is reachable."},
	{"1.7", "Delete removes a destination with its groups' messages. What does not exist is not an error."},
	{"1.8", "Backlog counts the messages that wait for a consumer at the broker."},
	{"1.9", "Names that differ in any way stay apart, also from those that the binder derives. A name may be refused, unless it is up to 100 letters, digits, dots, hyphens and underscores, and clashes with no other."},
	{"1.10", "What only a change of configuration can mend fails with ErrInvalid: an unreadable option, a wrong password, a name that the binder cannot use."},
	{"1.11", "No error and no line of the log shows a secret, even encoded, and a password's option is declared secret."},

	{"2.1", "Every message sent is resolved. A healthy broker confirms and delivers each one, also when two are alike."},
	{"2.2", "A message is confirmed only once the broker has stored it."},
	{"2.3", "A producer's messages are stored in the order of its Send calls, with any number of batches in flight."},
	{"2.4", "Close waits for the batches in flight until its context ends, and leaves none unresolved."},
	{"2.5", "A message that no subscription can get is kept for a later one or refused with ErrUnroutable, unless AllowUnroutable is set."},
	{"2.6", "A message over the broker's size limit is refused with ErrTooLarge. A refusal harms neither other messages nor the producer."},

	{"3.1", "A payload of up to 256 KiB arrives byte for byte. Null differs from empty."},
	{"3.2", "A key of up to 1 KiB arrives byte for byte. Null differs from empty."},
	{"3.3", "A content type arrives as it was sent. A binder may supply one when there was none."},
	{"3.4", "Headers of text, bytes, numbers and booleans arrive with their names, types and values, on their own message only. A binder may add others."},
	{"3.5", "Any other header, and a larger key, header or content type, arrives unchanged, or its message is refused. A time may lose its fraction of a second."},
	{"3.6", "The bytes of a message are never changed once they have been handed over."},
	{"3.7", "A header whose name the binder uses for itself arrives unchanged and changes no other part, or its message is refused. Declared routing and metadata headers are exempt."},
	{"3.8", "A BrokerID, where a delivery has one, is the same in each delivery of its message, and no other message of the destination has it."},

	{"4.1", "Every group gets every message, whatever other groups do with theirs."},
	{"4.2", "The members of a group share its messages: each message goes to one member, and each member gets some."},
	{"4.3", "An anonymous consumer gets its own copy of what is sent while it is bound, and nothing else. It leaves no subscription behind. A delayed message may count as sent when it is due, and under Retains one that replaces a lost consumer may go on where that stopped."},
	{"4.4", "A consumer gets every message that is sent after BindConsumer has returned."},
	{"4.5", "A group keeps its messages while it has no members."},
	{"4.6", "A producer's required groups get its messages even before their first member binds."},
	{"4.7", "Members join and leave without loss. What a leaving member has not settled goes to the others."},

	{"5.1", "A partitioned producer's message goes to the partition that it names, and its delivery names that partition."},
	{"5.2", "The messages of a partition are delivered in order."},
	{"5.3", "Each partition has one owner in a group: the member with that instance index, unless the binder declares Rebalances."},
	{"5.4", "A partition's next owner starts with what the last one left unsettled, in order, whether it closed, died or was cut off. A message that was released before may have the place of its latest delivery."},
	{"5.5", "Required groups and consumers that are not partitioned get the messages of every partition."},
	{"5.6", "Rosters: a group's rosters rank its live members from 0, and count the messages and consumers of each partition."},
	{"5.7", "Rosters: a consumer with a PartitionCount delivers nothing while its partition has another consumer."},

	{"6.1", "A message that was acked, along with all before it, does not return after its consumer has closed. Acks come in any order."},
	{"6.2", "A message that was not settled returns after its consumer has closed, even if later ones were acked. Those may return too."},
	{"6.3", "A released message is delivered again, unchanged, however often, and ahead of those that the binder has not fetched."},
	{"6.4", "Each token is greater than zero and than all that its consumer issued before."},
	{"6.5", "A token that is used or unknown fails with ErrStale. It settles nothing, and does not hinder the rest of the call."},
	{"6.6", "A message is not delivered again while a member holds it, and its first delivery is not marked as redelivered."},

	{"7.1", "Receive waits for a message. When its context ends it returns that error, and loses nothing."},
	{"7.2", "Receive keeps to its limit by count and by bytes. The message that crosses the limit on bytes is delivered, and is the last."},
	{"7.3", "A member can hold a whole window unsettled, and each settlement makes room for another message."},
	{"7.4", "A member that stops receiving keeps little more than its window, or its own partitions, from the others."},
	{"7.5", "Settle works while Receive waits, and after Receive was cancelled."},
	{"7.6", "After Resize a member can hold that many messages. Resizing loses, repeats and reorders nothing."},

	{"8.1", "Park moves a message, unchanged and with its reason, to its own group's parked messages. A long reason may be cut short."},
	{"8.2", "A consumer of parked messages gets each one once, and then io.EOF. Ack removes one; what is not acked or replayed stays."},
	{"8.3", "A replayed message comes back unchanged to its group and partition, also when the group has no member just then, and is no longer parked."},
	{"8.4", "No other group gets a replayed message, and no header keeps a message from a group."},
	{"8.5", "A message that has come back can be parked and replayed again. On a return path its rounds are counted."},
	{"8.6", "A replay to the source reaches the group's own subscription."},
	{"8.7", "Waits: a message that is sent with ReturnTo reaches that group's return path with its retry header, and no other group."},
	{"8.8", "Waits, without Delay: a waiting destination keeps what is sent to it for a consumer that binds later, and for nobody else."},

	{"9.1", "Retains: a group gets what was sent before it existed."},
	{"9.2", "Rebalances: the partitions are spread over the members, as these come and go."},
	{"9.3", "Rebalances: a partition moves only after its deliveries are recalled and settled, and those settlements count."},
	{"9.4", "Delay: a message arrives after its delay, and holds up no other."},
	{"9.5", "Expiry: a message is discarded once its time to live has passed, and not before. One that also has a delay may be refused."},
	{"9.6", "HeaderModes: NoHeaders writes no headers, and EmbeddedHeaders carries them inside the payload. Both keep the key."},
	{"9.7", "FairPartitions: a partition whose messages are held takes no more than the window, and the others are still delivered."},
	{"9.8", "Watches: Watch waits while the consumer works, and reports its loss although nobody calls Receive."},
	{"9.9", "CountsFetched: Backlog counts all that Receive has not returned, also what the binder has fetched."},

	{"10.1", "Durable: groups, confirmed and delayed messages, unsettled deliveries, parked messages and the acks of a closed consumer outlive the binder's process."},
	{"10.2", "Shared: producers and members in different processes work together, and members take over from one that is killed."},
	{"10.3", "Groups, and confirmed, delayed and parked messages, outlive a restart of the broker."},
	{"10.4", "After an outage a producer or consumer works on or reports an error, and binding again succeeds. Nothing confirmed is lost or out of order."},
	{"10.5", "While the broker cannot be reached or does not answer, binding, Ping and all else that needs it fail, and not with ErrInvalid. No message is refused because of an outage."},
	{"10.6", "Each call returns when its context ends, although the broker does not answer."},

	{"11.1", "No sequence of sends, acks, releases, joins, leaves, kills and cuts loses a message, gives it to two members at once, or delivers it out of turn."},
	{"11.2", "Every rule holds for each way of binding, each shape of message and each state that a message is in, before and after a handover, a kill, a cut or a long wait."},

	{"12.1", "A message or a binding that is at a declared limit works, whatever its content or spelling. Past it, a message is refused with ErrTooLarge, and a binding with ErrInvalid."},
	{"12.2", "NoPartitions: a partitioned binding fails with ErrInvalid."},
	{"12.3", "Duplicates: most acked messages do not return."},

	{"13.1", "Transact stores its messages as their producers would, and applies its acks and parks. Settle works on a transactional consumer as on any."},
	{"13.2", "A stale token or a refused message aborts the transaction, and is named. Nothing of it takes effect, or reaches a transactional consumer."},
	{"13.3", "Whenever the binder's process dies or is cut off, a transaction takes effect wholly or not at all, and Transact claims no outcome that it does not know."},
	{"13.4", "Of the members that are given one message, only one can commit it."},

	{"14.1", "Lag describes each partition of a group: the offset of its next message, how many wait, and how many consumers read it. It disturbs no member and no message."},
	{"14.2", "Lag creates nothing, and fails with ErrInvalid for a group that has no subscription."},
	{"14.3", "Seeks: Locate gives each partition's first message from a time on, or its end where there is none, and moves nothing."},
	{"14.4", "Seeks: after Seek a group gets every message from those offsets on, acked or not, and none before them. No other group moves."},
	{"14.5", "Seeks: while a group has a member, Seek fails and changes nothing."},
	{"14.6", "Seeks: an anonymous consumer with Since gets every message from that time on, and none before it."},
	{"14.7", "Parks: with ConsumerSpec.Parked, the backlogs of Lag add up to the group's parked messages."},

	{"15.1", "The headers that Replies names arrive unchanged, on a request and on a reply, as text or, under Binary, as bytes."},
	{"15.2", "A consumer of replies gets each reply that is sent to its destination while it is bound. Under Direct it gets those whose Route is its address, and no others."},
	{"15.3", "Direct: a reply to an address that nobody has, or has any longer, is confirmed, is not kept, and holds up no other. Nor does an asker that receives nothing."},
}

// RuleText is empty for a number that no rule has.
func RuleText(number string) string {
	for _, each := range rules {
		if each.number == number {
			return each.text
		}
	}
	return ""
}
