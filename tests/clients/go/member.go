// franz-go and sarama as the member that tests/broker/groups/clients.rs describes.

package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

const beat = 100 * time.Millisecond

func runMember(kind, server, group, topic string) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	switch kind {
	case "sarama":
		saramaMember(ctx, server, group, topic)
	case "franz-go-cooperative":
		franzMember(ctx, server, group, topic)
	case "franz-go-consumer":
		franzMember(ctx, server, group, topic, kgo.ServerSideBalancer())
	default:
		log.Fatalf("no member of kind %q", kind)
	}
}

func franzMember(ctx context.Context, server, group, topic string, options ...kgo.Opt) {
	client := must(kgo.NewClient(append(options,
		kgo.SeedBrokers(server),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(topic),
		kgo.HeartbeatInterval(beat),
		kgo.AutoCommitInterval(beat),
		kgo.FetchMaxWait(beat),
		kgo.MetadataMinAge(beat),
	)...))
	defer client.Close()
	for ctx.Err() == nil {
		for _, record := range client.PollFetches(ctx).Records() {
			fmt.Println(record.Partition, record.Offset)
		}
	}
}

func saramaMember(ctx context.Context, server, group, topic string) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = beat
	config.Consumer.Group.Heartbeat.Interval = beat
	config.Consumer.Group.Rebalance.Retry.Backoff = beat
	config.Consumer.Retry.Backoff = beat
	config.Consumer.MaxWaitTime = beat
	consumer := must(sarama.NewConsumerGroup([]string{server}, group, config))
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, printer{}); err != nil {
			log.Print(err)
			time.Sleep(beat)
		}
	}
	check(consumer.Close())
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}
