package streamhost.interop;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.Message;
import org.springframework.util.Assert;
import tools.jackson.databind.JsonNode;

/** One run as a worker of bench/, whose package internal/work has the job, the checks and the reports. */
final class Bench {
    private static final int CUSTOMERS = 8192;
    private static final int OVERHEAD = 66;
    private static final String EVENT_HEADER = "event-id";

    record Order(int id, String customer, long cents, String note) {}

    static volatile Bench current;

    private final JsonNode job;
    private final String mode;
    private final String note;
    private final boolean kafka;
    private final int[] turns = new int[CUSTOMERS];
    private final AtomicInteger count = new AtomicInteger();
    private final AtomicReference<Throwable> failure = new AtomicReference<>();
    private final CompletableFuture<ConfirmedSender> sender = new CompletableFuture<>();

    private Bench(JsonNode job) {
        this.job = job;
        mode = job.required("Mode").asString();
        note = "n".repeat(job.required("Size").asInt() - OVERHEAD);
        kafka = job.required("Broker").asString().equals("kafka");
    }

    /** Runs each job on stdin in an application of its own, so that all but the first find the JVM warm. */
    static void serve() throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            current = new Bench(Lines.JSON.readTree(line));
            try {
                current.run(in);
            } catch (Exception e) {
                Lines.print("error", Map.of("error", NestedExceptionUtils.getMostSpecificCause(e).toString()));
                return;
            }
        }
    }

    private void run(BufferedReader in) throws Exception {
        String[] args = job.required("Set").valueStream().map(pair -> "--" + pair.asString()).toArray(String[]::new);
        try (var context = Application.start(args)) {
            sender.complete(context.getBean(ConfirmedSender.class));
            report("started");
            var stop = new CompletableFuture<Void>();
            var callers = new ArrayList<Thread>();
            int of = Math.max(1, job.required("Callers").asInt());
            for (int i = 0; i < of && mode.equals("publish"); i++) {
                int first = i;
                callers.add(new Thread(() -> call(first, of, stop)));
            }
            callers.forEach(Thread::start);
            try {
                for (int reported = 0; !in.ready() && failure.get() == null; Thread.sleep(10)) {
                    if (count.get() != reported) {
                        reported = report("progress");
                    }
                }
            } finally {
                stop.complete(null);
            }
            for (Thread caller : callers) {
                caller.join();
            }
            if (failure.get() != null) {
                throw new IllegalStateException(failure.get());
            }
            in.readLine();
        }
        System.gc(); // now, and not during another contestant's run
        report("done");
    }

    private int report(String event) {
        int now = count.get();
        Lines.print(event, Map.of("count", now, "nanos", System.nanoTime()));
        return now;
    }

    private void call(int first, int of, CompletableFuture<Void> stop) {
        int size = job.required("Callers").asInt() > 0 ? 1 : job.required("Window").asInt();
        var window = new Semaphore(size);
        try {
            for (int n = first; !stop.isDone(); n += of) {
                window.acquire();
                send(new Order(n, "customer-" + n % CUSTOMERS, n * 7L, note)).whenComplete((ignored, refusal) -> {
                    failure.compareAndSet(null, refusal);
                    count.incrementAndGet();
                    window.release();
                });
            }
            window.acquire(size);
        } catch (InterruptedException | RuntimeException e) {
            failure.compareAndSet(null, e);
        }
    }

    private CompletableFuture<Void> send(Order order) {
        return sender.join().send("out", Lines.JSON.writeValueAsBytes(order), Map.of(
                EVENT_HEADER, kafka ? bytes(Integer.toString(order.id())) : Integer.toString(order.id()),
                kafka ? KafkaHeaders.KEY : "key", kafka ? bytes(order.customer()) : order.customer()));
    }

    /** Handles one message of RabbitMQ, where pipelined sends would go over several channels and lose their order. */
    void handle(Message<byte[]> message) {
        handle(List.of(message.getPayload()), List.of(message.getHeaders()));
    }

    /** Handles one poll of Kafka. */
    @SuppressWarnings("unchecked")
    void handleBatch(Message<List<byte[]>> batch) {
        handle(batch.getPayload(), (List<Map<String, Object>>) batch.getHeaders().get(KafkaHeaders.BATCH_CONVERTED_HEADERS));
    }

    /** Returns, and so lets the inputs be acked, once every result is confirmed. */
    private void handle(List<byte[]> payloads, List<Map<String, Object>> headers) {
        try {
            var outcomes = new ArrayList<CompletableFuture<Void>>();
            for (int i = 0; i < payloads.size(); i++) {
                var order = Lines.JSON.readValue(payloads.get(i), Order.class);
                check(order, headers.get(i).get(EVENT_HEADER));
                if (mode.equals("process")) {
                    outcomes.add(send(order));
                }
            }
            outcomes.forEach(CompletableFuture::join);
            count.addAndGet(payloads.size());
        } catch (RuntimeException e) {
            failure.compareAndSet(null, e);
        }
    }

    private void check(Order order, Object header) {
        String event = header instanceof byte[] raw ? new String(raw, StandardCharsets.UTF_8) : String.valueOf(header);
        Assert.state(Integer.parseInt(event) == order.id() && order.note().length() == note.length(), "a message came damaged");
        int key = order.id() % CUSTOMERS;
        int due = turns[key]++ * CUSTOMERS + key;
        Assert.state(order.id() == due, () -> "message " + order.id() + " came where " + due + " was due");
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
