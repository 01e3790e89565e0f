import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java client as the member that tests/broker/groups/clients.rs describes. */
final class JavaMember {
    public static void main(String[] args) {
        Map<String, Object> settings = new HashMap<>(Map.of(
                "bootstrap.servers", args[1],
                "group.id", args[2],
                "group.protocol", args[0].equals("consumer") ? "consumer" : "classic",
                "auto.offset.reset", "earliest",
                "enable.auto.commit", "false",
                "fetch.max.wait.ms", "100"));
        if (!args[0].equals("consumer")) {
            settings.put("heartbeat.interval.ms", "100");
        }
        if (args[0].equals("cooperative")) {
            settings.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        }
        Thread input = new Thread(JavaMember::awaitEndOfInput);
        input.start();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[3]));
            boolean uncommitted = false;
            while (input.isAlive()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.partition() + " " + record.offset());
                    uncommitted = true;
                }
                try {
                    if (uncommitted) {
                        consumer.commitSync();
                        uncommitted = false;
                    }
                } catch (CommitFailedException | RebalanceInProgressException passing) {
                    System.err.println(passing);
                }
            }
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
