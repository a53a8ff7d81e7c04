package streamhost.interop;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.cloud.stream.function.StreamBridge;
import org.springframework.core.env.Environment;
import org.springframework.kafka.support.ProducerListener;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;
import org.springframework.util.Assert;
import org.springframework.util.MimeTypeUtils;

/** Sends through StreamBridge, and tells when the broker has confirmed. */
@Component
class ConfirmedSender implements ProducerListener<Object, Object> {
    private final StreamBridge bridge;
    private final boolean rabbit;
    // Kafka's outcomes are matched by the identity of the payload, which adds nothing to the record.
    private final Map<Object, CompletableFuture<Void>> unconfirmed = new ConcurrentHashMap<>();

    ConfirmedSender(StreamBridge bridge, Environment environment) {
        this.bridge = bridge;
        this.rabbit = "rabbit".equals(environment.getProperty("spring.cloud.stream.default-binder"));
    }

    CompletableFuture<Void> send(String binding, byte[] payload, Map<String, Object> headers) {
        var message = MessageBuilder.withPayload(payload).copyHeaders(headers);
        CompletableFuture<Void> outcome;
        if (rabbit) {
            var correlation = new CorrelationData();
            message.setHeader(AmqpHeaders.PUBLISH_CONFIRM_CORRELATION, correlation);
            outcome = correlation.getFuture().thenAccept(confirm ->
                    Assert.state(confirm.ack() && correlation.getReturned() == null, "nacked or returned"));
        } else {
            outcome = new CompletableFuture<>();
            unconfirmed.put(payload, outcome);
        }
        Assert.state(bridge.send(binding, message.build(), MimeTypeUtils.APPLICATION_OCTET_STREAM), "not taken");
        return outcome;
    }

    @Override
    public void onSuccess(ProducerRecord<Object, Object> record, RecordMetadata metadata) {
        take(record).complete(null);
    }

    @Override
    public void onError(ProducerRecord<Object, Object> record, RecordMetadata metadata, Exception failure) {
        if (!take(record).completeExceptionally(failure)) {
            failure.printStackTrace();
        }
    }

    /** Returns a finished outcome for the records of other senders. */
    private CompletableFuture<Void> take(ProducerRecord<Object, Object> record) {
        var outcome = record.value() == null ? null : unconfirmed.remove(record.value());
        return outcome != null ? outcome : CompletableFuture.completedFuture(null);
    }
}
