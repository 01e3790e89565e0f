import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * The applications that tests/broker/exactly_once/streams.rs describes: `words|sales SERVERS ID STATE_DIR`.
 * It prints the name of each store into which it restores records, and runs until its input ends.
 */
final class JavaStreams {
    private static final Duration WINDOW = Duration.ofMinutes(1);
    /** No record is ever late, so the results do not depend on the order of processing. */
    private static final Duration GRACE = Duration.ofHours(1);

    public static void main(String[] args) throws IOException {
        String id = args[2];
        StreamsBuilder builder = new StreamsBuilder();
        (args[0].equals("words") ? countWords(builder, id) : countSales(builder, id)).to(id + ".counts");

        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        settings.put("application.id", id);
        settings.put("state.dir", args[3]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Without a cache, every step of a count is written.
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("repartition.purge.interval.ms", 100);
        settings.put("session.timeout.ms", 6000);
        settings.put("heartbeat.interval.ms", 200);
        settings.put("fetch.max.wait.ms", 100);
        try (var streams = new KafkaStreams(builder.build(), settings)) {
            streams.setGlobalStateRestoreListener(new RestorePrinter());
            streams.setUncaughtExceptionHandler(error -> {
                error.printStackTrace();
                System.exit(1);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            System.in.readAllBytes();
        }
    }

    private static KStream<String, String> countWords(StreamsBuilder builder, String id) {
        return builder.<String, String>stream(id + ".lines")
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((none, word) -> word)
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues(count -> count.toString());
    }

    private static KStream<String, String> countSales(StreamsBuilder builder, String id) {
        KStream<String, String> orders = builder.<String, String>stream(id + ".orders")
                .map((none, order) -> KeyValue.pair(order.split(" ")[0], order.split(" ")[1]));
        KStream<String, String> payments =
                builder.<String, String>stream(id + ".payments").selectKey((none, number) -> number);
        return orders.join(
                        payments,
                        (item, number) -> item,
                        JoinWindows.ofTimeDifferenceAndGrace(WINDOW, GRACE),
                        StreamJoined.<String, String, String>as("paid"))
                .groupBy((number, item) -> item)
                .windowedBy(TimeWindows.ofSizeAndGrace(WINDOW, GRACE))
                .count(Materialized.as("counts"))
                .toStream((item, count) -> item.key() + "@" + item.window().start())
                .mapValues(count -> count.toString());
    }

    private static final class RestorePrinter implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition changelog, String store, long from, long until) {}

        @Override
        public void onBatchRestored(TopicPartition changelog, String store, long last, long count) {}

        @Override
        public void onRestoreEnd(TopicPartition changelog, String store, long count) {
            if (count > 0) {
                System.out.println(store);
            }
        }
    }
}
