import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client as the program that tests/broker/exactly_once/clients.rs describes. */
final class JavaTransactions {
    private static final int PARTITIONS = 2;

    private final Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
    private final String server;
    private final String topic;

    private JavaTransactions(String server, String topic) {
        this.server = server;
        this.topic = topic;
    }

    public static void main(String[] args) throws Exception {
        var program = new JavaTransactions(args[0], args[1]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                program.obey(line.split(" "));
                System.out.println("ok");
            } catch (ProducerFencedException | InvalidProducerEpochException | ExecutionException error) {
                Throwable cause = error instanceof ExecutionException ? error.getCause() : error;
                boolean fenced = cause instanceof ProducerFencedException || cause instanceof InvalidProducerEpochException;
                System.out.println(fenced ? "fenced" : cause);
            }
        }
    }

    private void obey(String[] words) throws ExecutionException, InterruptedException {
        var producer = producers.get(words[1]);
        switch (words[0]) {
            case "init" -> producers.put(words[1], newProducer(topic));
            case "begin" -> producer.beginTransaction();
            case "send" -> {
                for (int partition = 0; partition < PARTITIONS; partition++) {
                    producer.send(new ProducerRecord<>(topic, partition, null, words[2])).get();
                }
            }
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "copy" -> copy(Integer.parseInt(words[1]), words[2].equals("commit"));
            default -> throw new IllegalArgumentException("no command " + words[0]);
        }
    }

    private KafkaProducer<String, String> newProducer(String id) {
        Map<String, Object> settings = Map.of("bootstrap.servers", server, "transactional.id", id);
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    private void copy(int count, boolean commit) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", server,
                "group.id", topic,
                "group.protocol", "consumer",
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest",
                "enable.auto.commit", "false");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
                var producer = newProducer(topic + ".copy")) {
            consumer.subscribe(List.of(topic));
            producer.beginTransaction();
            Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
            for (int copied = 0; copied < count; ) {
                for (var r : consumer.poll(Duration.ofMillis(100))) {
                    producer.send(new ProducerRecord<>(topic + ".copy", r.partition(), null, r.value()));
                    offsets.put(new TopicPartition(topic, r.partition()), new OffsetAndMetadata(r.offset() + 1));
                    copied++;
                }
            }
            producer.flush();
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            if (commit) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
    }
}
