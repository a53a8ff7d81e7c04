package streamhost.interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Function;
import org.springframework.cloud.function.context.FunctionRegistration;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.messaging.Message;
import org.springframework.messaging.MessageHeaders;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.util.StringUtils;

/** Makes a function for each name in the definition. The name's first word says which kind. */
final class Functions {
    /** What a function does after it has printed a message. */
    enum Behavior { ack, fail, hang }

    static final Map<String, Behavior> BEHAVIORS = new ConcurrentHashMap<>();

    private Functions() {}

    static void register(GenericApplicationContext context) {
        String definition = context.getEnvironment().getProperty("spring.cloud.function.definition", "");
        for (String name : StringUtils.tokenizeToStringArray(definition, ";")) {
            FunctionRegistration<?> function = switch (name.split("(?=[A-Z0-9])")[0]) {
                case "print" -> typed(name, new ParameterizedTypeReference<Consumer<Message<byte[]>>>() {},
                        message -> print(name, message));
                case "person" -> typed(name, new ParameterizedTypeReference<Consumer<Message<Person>>>() {},
                        message -> print(name, message));
                case "echo" -> typed(name, new ParameterizedTypeReference<Function<Message<byte[]>, byte[]>>() {},
                        message -> print(name, message));
                case "rename" -> typed(name, new ParameterizedTypeReference<Function<Message<Person>, Message<String>>>() {},
                        message -> MessageBuilder.withPayload("renamed").copyHeaders(message.getHeaders()).build());
                case "bench" -> typed(name, new ParameterizedTypeReference<Consumer<Message<byte[]>>>() {},
                        Bench.current::handle);
                case "benchbatch" -> typed(name, new ParameterizedTypeReference<Consumer<Message<List<byte[]>>>>() {},
                        Bench.current::handleBatch);
                default -> throw new IllegalArgumentException("function " + name + " is of no known kind: see README.md");
            };
            context.registerBean(name, FunctionRegistration.class, () -> function);
        }
    }

    private static <F> FunctionRegistration<F> typed(String name, ParameterizedTypeReference<F> type, F function) {
        return new FunctionRegistration<>(function, name).type(type.getType());
    }

    private static <T> T print(String name, Message<T> message) {
        Behavior behavior = BEHAVIORS.getOrDefault(name, Behavior.ack);
        MessageHeaders headers = message.getHeaders();
        var typed = new HashMap<String, Typed>();
        headers.forEach((key, value) -> typed.put(key, Typed.of(value)));

        var line = new HashMap<String, Object>();
        line.put("function", name);
        line.put("behavior", behavior);
        line.put("payload", Typed.of(message.getPayload()));
        line.put("contentType", String.valueOf(headers.get(MessageHeaders.CONTENT_TYPE)));
        line.put("headers", typed);
        line.put("partition", headers.get("kafka_receivedPartitionId"));
        line.put("queue", headers.get("amqp_consumerQueue"));
        Lines.print("message", line);

        if (behavior == Behavior.fail) {
            throw new IllegalStateException("told to fail");
        }
        while (behavior == Behavior.hang) {
            LockSupport.park();
        }
        return message.getPayload();
    }
}
