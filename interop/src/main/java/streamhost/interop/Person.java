package streamhost.interop;

import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.util.Date;

/** A payload that Spring's own converter writes and reads. */
public record Person(
        String name, Integer age, Long id, Double score, Boolean active, BigDecimal balance,
        Instant seen, LocalDate born, LocalDateTime woke, OffsetDateTime paid, Date joined, Duration idle) {}
