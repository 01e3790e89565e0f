import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's side of the round trip that tests/broker/clients.rs describes. `consume` only reads. */
final class JavaClient {
    private static final int PARTITIONS = 4;

    public static void main(String[] args) throws Exception {
        String server = args[1];
        int count = Integer.parseInt(args[2]);
        for (String topic : List.of(args).subList(3, args.length)) {
            if (!args[0].equals("consume")) {
                produce(server, topic, count);
            }
            consume(server, topic, count);
        }
    }

    private static void produce(String server, String topic, int count) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", server, "compression.type", topic.split("-")[0]);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> sends = new ArrayList<>();
            for (int n = 0; n < count; n++) {
                String value = ("v" + n + ".").repeat(50);
                sends.add(producer.send(new ProducerRecord<>(topic, n % PARTITIONS, String.valueOf(n), value)));
            }
            for (int n = 0; n < count; n++) {
                if (sends.get(n).get().offset() != n / PARTITIONS) {
                    throw new IllegalStateException("record " + n + " was acknowledged at " + sends.get(n).get());
                }
            }
        }
    }

    private static void consume(String server, String topic, int count) {
        Map<String, Object> settings = Map.of("bootstrap.servers", server);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partitions = IntStream.range(0, PARTITIONS).mapToObj(p -> new TopicPartition(topic, p)).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            for (int seen = 0; seen < count; ) {
                for (var r : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(topic + " " + r.partition() + " " + r.offset() + " " + r.key() + " " + r.value());
                    seen++;
                }
            }
        }
    }
}
