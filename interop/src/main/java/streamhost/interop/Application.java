package streamhost.interop;

import java.util.Map;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.env.Environment;

/** A Spring Cloud Stream application that is driven over stdin and stdout. See README.md. */
@SpringBootApplication(
        proxyBeanMethods = false,
        // The binder does not use this AMQP 1.0 client, which has a default address of its own.
        excludeName = "org.springframework.boot.amqp.autoconfigure.AmqpAutoConfiguration")
public class Application {
    private static final Map<String, String> ADDRESS_KEYS = Map.of(
            "rabbit", "spring.rabbitmq.addresses",
            "kafka", "spring.kafka.bootstrap-servers");

    // Tracing is left out unless it is asked for, so that benchmarks do not pay for it.
    private static final String TRACING = """
            org.springframework.boot.micrometer.observation.autoconfigure.ObservationAutoConfiguration,
            org.springframework.boot.micrometer.tracing.autoconfigure.MicrometerTracingAutoConfiguration,
            org.springframework.boot.micrometer.tracing.brave.autoconfigure.BraveAutoConfiguration""";

    record Binding(String binder) {}

    public static void main(String[] args) throws Exception {
        Lines.takeStdout();
        if (args.length == 1 && args[0].equals("bench")) {
            Bench.serve();
            System.exit(0);
        }
        var context = start(args);
        context.getBean(Commands.class).serve();
        System.exit(SpringApplication.exit(context));
    }

    static ConfigurableApplicationContext start(String[] args) {
        var application = new SpringApplication(Application.class);
        application.setDefaultProperties(Map.of(
                "spring.autoconfigure.exclude", Boolean.getBoolean("tracing") ? "" : TRACING,
                "spring.main.banner-mode", "off",
                "spring.main.web-application-type", "none",
                "spring.cloud.stream.function.autodetect", "false",
                "logging.level.root", "warn"));
        application.addInitializers(context -> {
            requireAddress(context.getEnvironment());
            Functions.register((GenericApplicationContext) context);
        });
        return application.run(args);
    }

    /** Stops the start before any binder can fall back on its default address. */
    private static void requireAddress(Environment environment) {
        String key = ADDRESS_KEYS.get(environment.getProperty("spring.cloud.stream.default-binder", ""));
        if (key == null) {
            throw new IllegalArgumentException("set spring.cloud.stream.default-binder to rabbit or kafka");
        }
        if (environment.getProperty(key, "").isBlank()) {
            throw new IllegalArgumentException("set " + key + ": there is no default broker");
        }
        var properties = Binder.get(environment);
        var bindings = properties
                .bind("spring.cloud.stream.bindings", Bindable.mapOf(String.class, Binding.class))
                .orElse(Map.of());
        if (bindings.values().stream().anyMatch(binding -> binding.binder() != null)
                || environment.containsProperty("spring.cloud.stream.default.binder")
                || properties.bind("spring.cloud.stream.binders", Map.class).isBound()) {
            throw new IllegalArgumentException("only default-binder may name a binder: no other's address is checked");
        }
    }
}
