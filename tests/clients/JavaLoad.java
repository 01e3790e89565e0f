import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.LongSerializer;

/** The Java client as the load that tests/broker/cluster/faults.rs describes. */
final class JavaLoad {
    private static final int PARTITIONS = 6;

    public static void main(String[] args) {
        Map<String, Object> producing = Map.of("bootstrap.servers", args[0]);
        Map<String, Object> consuming =
                Map.of("bootstrap.servers", args[0], "group.id", args[1], "auto.offset.reset", "earliest");
        Thread input = new Thread(JavaLoad::awaitEndOfInput);
        input.setDaemon(true);
        input.start();
        try (var producer = new KafkaProducer<>(producing, new LongSerializer(), new LongSerializer());
                var consumer = new KafkaConsumer<>(consuming, new LongDeserializer(), new LongDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            long[] read = new long[PARTITIONS];
            for (long written = 0, printed = 0; input.isAlive() || printed < written; ) {
                if (input.isAlive()) {
                    send(producer, args[2], written++);
                }
                for (var record : consumer.poll(Duration.ofMillis(20))) {
                    long next = read[record.partition()]++;
                    check(record.offset() == next && record.value() == next, record + " came in place of " + next);
                }
                long least = Arrays.stream(read).min().orElseThrow();
                if (least > printed) {
                    System.out.println(least);
                    printed = least;
                }
            }
            consumer.commitSync();
        }
    }

    private static void send(KafkaProducer<Long, Long> producer, String topic, long number) {
        for (int partition = 0; partition < PARTITIONS; partition++) {
            producer.send(
                    new ProducerRecord<>(topic, partition, number, number),
                    (stored, error) -> check(error == null && stored.offset() == number, number + ": " + stored + " " + error));
        }
    }

    /** Ends the process, since the producer would only log an exception from a callback. */
    private static void check(boolean holds, String complaint) {
        if (!holds) {
            System.err.println(complaint);
            Runtime.getRuntime().halt(1);
        }
    }

    private static void awaitEndOfInput() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
