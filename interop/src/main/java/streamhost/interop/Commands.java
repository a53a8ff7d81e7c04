package streamhost.interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.cloud.stream.binding.BindingsLifecycleController;
import org.springframework.cloud.stream.function.StreamBridge;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;
import org.springframework.util.Assert;
import org.springframework.util.MimeType;
import tools.jackson.databind.JsonNode;

/** Carries out the commands on stdin, in order, and answers each with one line. */
@Component
class Commands {
    record Outgoing(Typed payload, String contentType, Map<String, Typed> headers) {}

    record Send(String binding, List<Outgoing> messages) {}

    record Behave(String function, Functions.Behavior behavior) {}

    private final StreamBridge bridge;
    private final BindingsLifecycleController bindings;
    private final ObjectProvider<Requests> requests;

    Commands(StreamBridge bridge, BindingsLifecycleController bindings, ObjectProvider<Requests> requests) {
        this.bridge = bridge;
        this.bindings = bindings;
        this.requests = requests;
    }

    /** Returns when stdin ends. */
    void serve() throws IOException {
        Lines.print("ready", Map.of());
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            try {
                run(Lines.JSON.readTree(line));
                Lines.print("done", Map.of());
            } catch (Exception e) {
                Lines.print("error", Map.of("error", NestedExceptionUtils.getMostSpecificCause(e).toString()));
            }
        }
    }

    private void run(JsonNode command) throws Exception {
        String op = command.required("op").asString();
        switch (op) {
            case "send" -> send(Lines.JSON.treeToValue(command, Send.class));
            case "start" -> bindings.start(input(command));
            case "stop" -> bindings.stop(input(command));
            case "behave" -> {
                var behave = Lines.JSON.treeToValue(command, Behave.class);
                Functions.BEHAVIORS.put(behave.function(), behave.behavior());
            }
            case "ask" -> {
                String reply = requests.getObject().ask(command.required("style").asString(), command.required("question").asString());
                Assert.notNull(reply, "no reply came");
                Lines.print("message", Map.of("function", "ask", "behavior", "ack", "payload", Typed.of(reply)));
            }
            default -> throw new IllegalArgumentException("unknown op " + op);
        }
    }

    private String input(JsonNode command) {
        String name = command.required("binding").asString();
        Assert.notEmpty(bindings.queryState(name), "unknown binding " + name);
        return name;
    }

    private void send(Send send) {
        for (Outgoing outgoing : send.messages()) {
            var builder = MessageBuilder.withPayload(outgoing.payload().toJava());
            if (outgoing.headers() != null) {
                outgoing.headers().forEach((name, value) -> builder.setHeader(name, value.toJava()));
            }
            boolean sent = outgoing.contentType() == null
                    ? bridge.send(send.binding(), builder.build())
                    : bridge.send(send.binding(), builder.build(), MimeType.valueOf(outgoing.contentType()));
            Assert.state(sent, "the binding did not take the message");
        }
    }
}
