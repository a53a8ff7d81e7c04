package streamhost.interop;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.amqp.rabbit.annotation.Exchange;
import org.springframework.amqp.rabbit.annotation.Queue;
import org.springframework.amqp.rabbit.annotation.QueueBinding;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import org.springframework.kafka.support.TopicPartitionOffset;
import org.springframework.messaging.handler.annotation.SendTo;
import org.springframework.stereotype.Component;

/** Asks on RUN-to-go and answers on RUN-to-java, with Spring's own request and reply. */
interface Requests {
    Duration PATIENCE = Duration.ofSeconds(60);

    /** Returns the reply. The style says how it is to come back. */
    String ask(String style, String question) throws Exception;

    @Component
    @ConditionalOnProperty(name = "requests", havingValue = "rabbit")
    class Rabbit implements Requests {
        private final ConnectionFactory connections;
        private final String exchange;

        Rabbit(ConnectionFactory connections, @Value("${RUN}-to-go") String exchange) {
            this.connections = connections;
            this.exchange = exchange;
        }

        @Override
        public String ask(String style, String question) {
            var template = new RabbitTemplate(connections);
            template.setReplyTimeout(PATIENCE.toMillis());
            template.setUseTemporaryReplyQueues(style.equals("temporary"));
            try {
                return (String) template.convertSendAndReceive(exchange, "any", question);
            } finally {
                template.stop();
            }
        }

        @RabbitListener(bindings = @QueueBinding(
                value = @Queue(name = "${RUN}-to-java.java", durable = "true"),
                exchange = @Exchange(name = "${RUN}-to-java", type = "topic"),
                key = "#"))
        String answer(String question) {
            return "Java answers " + question;
        }
    }

    @Component
    @ConditionalOnProperty(name = "requests", havingValue = "kafka")
    class Kafka implements Requests {
        private final Map<String, Object> cluster;
        private final String run;

        Kafka(@Value("${spring.kafka.bootstrap-servers}") String servers, @Value("${RUN}") String run) {
            this.cluster = Map.of("bootstrap.servers", servers);
            this.run = run;
        }

        @Override
        public String ask(String style, String question) throws Exception {
            String topic = run + "-java-replies";
            var where = style.equals("partition")
                    ? new ContainerProperties(new TopicPartitionOffset(topic, 2))
                    : new ContainerProperties(topic);
            where.setGroupId(run + "-" + style);
            var reading = new HashMap<>(cluster);
            reading.put("auto.offset.reset", "earliest");
            var container = new KafkaMessageListenerContainer<>(
                    new DefaultKafkaConsumerFactory<>(reading, new StringDeserializer(), new StringDeserializer()), where);
            var producers = new DefaultKafkaProducerFactory<>(cluster, new StringSerializer(), new StringSerializer());
            var template = new ReplyingKafkaTemplate<String, String, String>(producers, container);
            template.setSharedReplyTopic(true);
            var request = new ProducerRecord<String, String>(run + "-to-go", question);
            request.headers().add("contentType", "text/plain".getBytes(StandardCharsets.UTF_8));
            template.start();
            try {
                return template.sendAndReceive(request, PATIENCE).get(PATIENCE.toSeconds(), TimeUnit.SECONDS).value();
            } finally {
                template.stop();
                producers.destroy();
            }
        }

        @Bean
        NewTopic questions() {
            return new NewTopic(run + "-to-java", 3, (short) 1);
        }

        @KafkaListener(topics = "${RUN}-to-java", groupId = "${RUN}-java", properties = "auto.offset.reset=earliest")
        @SendTo
        byte[] answer(String question) {
            // The Kafka binder makes bytes the default of Boot's own template.
            return ("Java answers " + question).getBytes(StandardCharsets.UTF_8);
        }
    }
}
