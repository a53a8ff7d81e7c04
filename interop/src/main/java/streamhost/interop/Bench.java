package streamhost.interop;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.springframework.cloud.stream.binding.BindingsLifecycleController;
import org.springframework.stereotype.Component;
import org.springframework.util.Assert;

/** Sends, counts and relays messages without printing them, and times that. */
@Component
class Bench {
    /** A payload has its time of sending, and then its number in decimal digits up to here. */
    private static final int NUMBER_END = 15;

    /** The fields of a bench command, with their defaults. */
    static class Plan {
        public String binding;
        public String start;
        public int send;
        public int receive;
        public int size = 256;
        public int callers = 1;
        public int window = 1;
        public int rate;
        public boolean confirm = true;
        public int timeoutSeconds = 120;
        public Map<String, Typed> headers = Map.of();
    }

    private final ConfirmedSender sender;
    private final BindingsLifecycleController bindings;
    private volatile Tally received = new Tally(0);

    Bench(ConfirmedSender sender, BindingsLifecycleController bindings) {
        this.sender = sender;
        this.bindings = bindings;
    }

    void count(byte[] payload) {
        if (payload.length < NUMBER_END) {
            received.add(now(), -1);
            return;
        }
        int number = 0;
        for (int i = Long.BYTES; i < NUMBER_END; i++) {
            number = number * 10 + payload[i] - '0';
        }
        received.add(ByteBuffer.wrap(payload).getLong(), number);
    }

    /** Returns, and so lets the inputs be acked, once every copy is confirmed. */
    void relay(String output, List<byte[]> payloads) {
        received.begin();
        var outcomes = payloads.stream().map(payload -> sender.send(output, payload, Map.of(), true));
        CompletableFuture.allOf(outcomes.toArray(CompletableFuture[]::new)).join();
        payloads.forEach(this::count);
    }

    Map<String, ?> run(Plan plan) throws Exception {
        Assert.isTrue(plan.size >= NUMBER_END && plan.callers > 0 && plan.window > 0,
                "size must be at least 15, and callers and window at least 1");
        var confirmed = new Tally(plan.send);
        received = new Tally(plan.receive);
        long cpu = cpuNanos();
        long began = now();
        if (plan.start != null) {
            bindings.start(plan.start);
        }
        var next = new AtomicInteger();
        var callers = new ArrayList<Thread>();
        for (int i = 0; i < plan.callers; i++) {
            callers.add(new Thread(() -> call(plan, began, next, confirmed)));
        }
        callers.forEach(Thread::start);
        try {
            confirmed.full.thenCompose(ignored -> received.full).get(plan.timeoutSeconds, TimeUnit.SECONDS);
        } catch (TimeoutException e) {
            throw new TimeoutException("only " + confirmed.count + " confirmed and " + received.count + " received");
        } finally {
            callers.forEach(Thread::interrupt);
        }
        return Map.of("elapsedNanos", now() - began, "cpuNanos", cpuNanos() - cpu,
                "confirmed", confirmed.report(), "received", received.report());
    }

    private void call(Plan plan, long began, AtomicInteger next, Tally confirmed) {
        try {
            var headers = new HashMap<String, Object>();
            plan.headers.forEach((name, value) -> headers.put(name, value.toJava()));
            var body = new byte[plan.size];
            new Random(1).nextBytes(body);
            var window = new Semaphore(plan.window);
            for (int i; (i = next.getAndIncrement()) < plan.send; ) {
                window.acquire();
                // A paced message counts from when it was due, so that a stall shows in full.
                long due = plan.rate > 0 ? began + i * 1_000_000_000L / plan.rate : now();
                for (long wait; (wait = due - now()) > 0; ) {
                    LockSupport.parkNanos(wait);
                }
                byte[] payload = ByteBuffer.wrap(body.clone()).putLong(due).array();
                int number = i;
                for (int at = NUMBER_END - 1, rest = number; at >= Long.BYTES; at--, rest /= 10) {
                    payload[at] = (byte) ('0' + rest % 10);
                }
                sender.send(plan.binding, payload, headers, plan.confirm).whenComplete((ignored, failure) -> {
                    if (failure == null) {
                        confirmed.add(due, number);
                    } else {
                        confirmed.full.completeExceptionally(failure);
                    }
                    window.release();
                });
            }
        } catch (InterruptedException | RuntimeException e) {
            confirmed.full.completeExceptionally(e);
        }
    }

    private static long now() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000L + now.getNano();
    }

    private static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElse(Duration.ZERO).toNanos();
    }

    /** Counts events up to an expected number, with the time that each took. */
    private static final class Tally {
        final CompletableFuture<Void> full = new CompletableFuture<>();
        volatile int count;
        private final long[] latencies;
        private final BitSet seen = new BitSet();
        private int overtaken;
        private long first;
        private long last;

        Tally(int expected) {
            latencies = new long[expected];
            if (expected == 0) {
                full.complete(null);
            }
        }

        /** Starts the clock ahead of a batch, whose messages are all counted at its end. */
        synchronized void begin() {
            if (first == 0) {
                first = now();
            }
        }

        synchronized void add(long since, int number) {
            if (count == latencies.length) {
                return;
            }
            if (number >= 0 && number < latencies.length) {
                overtaken += number < seen.length() ? 1 : 0;
                seen.set(number);
            }
            last = now();
            if (first == 0) {
                first = last;
            }
            latencies[count++] = last - since;
            if (count == latencies.length) {
                full.complete(null);
            }
        }

        synchronized Map<String, ?> report() {
            if (count == 0) {
                return Map.of("count", 0);
            }
            Arrays.sort(latencies);
            return Map.of("count", count, "distinct", seen.cardinality(), "overtaken", overtaken,
                    "spanNanos", last - first, "p50Nanos", latencies[count / 2],
                    "p99Nanos", latencies[(int) (count * 99L / 100)], "maxNanos", latencies[count - 1]);
        }
    }
}
