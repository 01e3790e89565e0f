package main

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

func saramaRoundTrip(server, topic, codec string, count int) {
	config := sarama.NewConfig()
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	client := must(sarama.NewClient([]string{server}, config))
	defer client.Close()

	messages := make([]*sarama.ProducerMessage, count)
	for n := range messages {
		key, value := keyAndValue(n)
		messages[n] = &sarama.ProducerMessage{
			Topic:     topic,
			Partition: int32(n % partitions),
			Key:       sarama.ByteEncoder(key),
			Value:     sarama.ByteEncoder(value),
		}
	}
	producer := must(sarama.NewSyncProducerFromClient(client))
	check(producer.SendMessages(messages))
	check(producer.Close())
	for n, message := range messages {
		checkAcknowledged(n, message.Offset)
	}

	consumer := must(sarama.NewConsumerFromClient(client))
	for index := range int32(partitions) {
		partition := must(consumer.ConsumePartition(topic, index, sarama.OffsetOldest))
		for range count / partitions {
			m := <-partition.Messages()
			fmt.Println(topic, m.Partition, m.Offset, string(m.Key), string(m.Value))
		}
		check(partition.Close())
	}
}
