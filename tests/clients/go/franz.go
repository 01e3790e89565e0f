package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

func franzRoundTrip(server, topic, codec string, count int) {
	compression := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}[codec]
	client := must(kgo.NewClient(
		kgo.SeedBrokers(server),
		kgo.ProducerBatchCompression(compression),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	))
	defer client.Close()

	records := make([]*kgo.Record, count)
	for n := range records {
		key, value := keyAndValue(n)
		records[n] = &kgo.Record{Topic: topic, Partition: int32(n % partitions), Key: key, Value: value}
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
	for n, record := range records {
		checkAcknowledged(n, record.Offset)
	}

	client.AddConsumeTopics(topic)
	for seen := 0; seen < count; {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, r := range fetches.Records() {
			fmt.Println(topic, r.Partition, r.Offset, string(r.Key), string(r.Value))
			seen++
		}
	}
}
