package streamhost.interop;

import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** A value with the simple name of its Java class, which JSON alone would lose. */
record Typed(String type, Object value) {
    private static final Map<String, Class<?>> CLASSES = Stream.of(
                    String.class, Integer.class, Long.class, Double.class, Boolean.class, byte[].class,
                    Date.class, UUID.class, ArrayList.class, HashMap.class, Person.class)
            .collect(Collectors.toMap(Class::getSimpleName, c -> c));

    static Typed of(Object value) {
        return value == null ? null : new Typed(value.getClass().getSimpleName(), plain(value));
    }

    Object toJava() {
        Class<?> target = CLASSES.get(type);
        if (target == null) {
            throw new IllegalArgumentException("type " + type + " is not one of " + CLASSES.keySet());
        }
        return Lines.JSON.convertValue(value, target);
    }

    private static Object plain(Object value) {
        if (value instanceof Date date) {
            return date.getTime();
        }
        if (value instanceof List<?> list) {
            return list.stream().map(Typed::plain).toList();
        }
        if (value instanceof Map<?, ?> map) {
            var copy = new HashMap<String, Object>();
            map.forEach((key, item) -> copy.put(key.toString(), plain(item)));
            return copy;
        }
        boolean json = value == null || value instanceof Number || value instanceof Boolean || value instanceof byte[];
        return json ? value : value.toString();
    }
}
