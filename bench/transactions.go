package main

// transactionScenario sets a transactional processor beside a plain one, and beside
// Spring's, which commits a transaction for each batch.
func transactionScenario() scenario {
	const ourName = "streamhost, transactions"
	transactional := func(j *job) {
		j.Committed = true
		set("kafka.binder.transaction.transaction-id-prefix=bench-")(j)
	}
	f := field{kafka, process, 0}
	spring := f.spring().with("Spring, transactions", transactional)
	return scenario{
		name: "Kafka transactional processor",
		contestants: []contestant{
			f.streamhost().with(ourName, transactional), f.streamhost().as(undisturbed), spring,
			spring.with("Spring, transactions, large polls", set("kafka.binder.consumer-properties.max.poll.records=32768",
				"kafka.binder.consumer-properties.max.partition.fetch.bytes=8388608")),
		},
		targets: []target{
			faster(0.8, "streamhost without transactions", undisturbed).by(ourName, "against plain"),
			faster(2, "Spring's best with transactions", springTuned).by(ourName, "against Spring"),
		},
	}
}
