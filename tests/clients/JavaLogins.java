import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's side of the logins that tests/broker/security/clients.rs describes. */
final class JavaLogins {
    private static final String SECURITY = "org.apache.kafka.common.security.";

    public static void main(String[] args) throws Exception {
        for (String login : List.of(args).subList(1, args.length)) {
            String[] fields = login.split(",");
            var settings = new HashMap<String, Object>(security(fields[2], fields[3]));
            settings.putAll(
                Map.of("bootstrap.servers", fields[0], "ssl.truststore.type", "PEM", "ssl.truststore.location", args[0]));
            try {
                writeAndRead(settings, fields[1]);
            } catch (ExecutionException failure) {
                if (!(failure.getCause() instanceof SaslAuthenticationException)) {
                    throw failure;
                }
                System.out.println(fields[1] + " refused");
            }
        }
    }

    private static Map<String, String> security(String mechanism, String secret) {
        if (mechanism.equals("SSL")) {
            return Map.of("security.protocol", "SSL", "ssl.keystore.type", "PEM", "ssl.keystore.location", secret);
        }
        if (mechanism.equals("OAUTHBEARER")) {
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", "file:" + secret);
            return Map.of(
                "security.protocol", "SASL_SSL",
                "sasl.mechanism", mechanism,
                "sasl.jaas.config", SECURITY + "oauthbearer.OAuthBearerLoginModule required;",
                "sasl.login.callback.handler.class", SECURITY + "oauthbearer.OAuthBearerLoginCallbackHandler",
                "sasl.oauthbearer.token.endpoint.url", "file:" + secret);
        }
        String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        String line = SECURITY + module + " required username=\"alice\" password=\"" + secret + "\";";
        return Map.of("security.protocol", "SASL_SSL", "sasl.mechanism", mechanism, "sasl.jaas.config", line);
    }

    private static void writeAndRead(Map<String, Object> settings, String topic) throws Exception {
        var partitions = List.of(new TopicPartition(topic, 0), new TopicPartition(topic, 1));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (var partition : partitions) {
                producer.send(new ProducerRecord<>(topic, partition.partition(), null, "v")).get();
            }
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            for (int seen = 0; seen < partitions.size(); ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(topic + " " + record.partition() + " " + record.value());
                    seen++;
                }
            }
        }
    }
}
