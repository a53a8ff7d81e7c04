package streamhost.interop;

import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import tools.jackson.databind.json.JsonMapper;

/** Writes events to stdout, one JSON object a line. */
final class Lines {
    static final JsonMapper JSON = new JsonMapper();

    private static final PrintStream OUT = System.out;

    private Lines() {}

    /** Sends everything else that would go to stdout, such as the log, to stderr. */
    static void takeStdout() {
        System.setOut(System.err);
    }

    static void print(String event, Map<String, ?> fields) {
        var line = JSON.createObjectNode().put("event", event);
        fields.forEach(line::putPOJO);
        OUT.writeBytes((JSON.writeValueAsString(line) + "\n").getBytes(StandardCharsets.UTF_8));
        OUT.flush();
    }
}
