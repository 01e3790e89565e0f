package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const transactionRecords = 6

// A historian is franz-go in one role of tests/faults, whose history.py describes what it prints.
type historian struct {
	servers, role, name string
	// Done once the input has ended.
	going    context.Context
	sequence int
}

func runHistory(servers, role string) {
	going, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	h := historian{servers: servers, role: role, name: "franz-go-" + role, going: going}
	switch role {
	case "plain":
		h.write(kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5))
	case "idempotent":
		h.write(kgo.StopProducerOnDataLossDetected())
	case "transactional":
		for h.transactUntilFailure() != nil {
			time.Sleep(100 * time.Millisecond)
		}
	default:
		h.read()
	}
}

func (h *historian) connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(h.servers, ",")...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.UnknownTopicRetries(-1),
		// Otherwise a broker that dies before its first reply is taken for one that wants TLS.
		kgo.AlwaysRetryEOF(),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.DialTimeout(3*time.Second),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	)...))
}

func (h *historian) send(client *kgo.Client, done func(error)) {
	record := &kgo.Record{
		Topic:     h.role,
		Partition: rand.Int32N(partitions),
		Key:       fmt.Appendf(nil, "%s %d", h.name, h.sequence),
		Value:     make([]byte, rand.IntN(500)),
	}
	h.sequence++
	client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		if err == nil {
			fmt.Printf("acked %s %d %d %s\n", record.Topic, record.Partition, record.Offset, record.Key)
		}
		done(err)
	})
	time.Sleep(20 * time.Millisecond)
}

func (h *historian) write(options ...kgo.Opt) {
	client := h.connect(options...)
	for h.going.Err() == nil {
		h.send(client, check)
	}
	check(client.Flush(context.Background()))
}

// The next client settles a transaction that this one leaves open. Each ends at least one itself.
func (h *historian) transactUntilFailure() error {
	client := h.connect(kgo.TransactionalID(h.name), kgo.TransactionTimeout(20*time.Second))
	defer client.Close()
	for {
		if err := h.transact(client); err != nil {
			log.Print(err)
			return err
		}
		if h.going.Err() != nil {
			return nil
		}
	}
}

func (h *historian) transact(client *kgo.Client) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	event := fmt.Sprint("transaction ", h.name, " ", h.sequence, " ", h.sequence+transactionRecords-1)
	fmt.Println(event, "open")
	outcomes := make(chan error, transactionRecords)
	for range transactionRecords {
		h.send(client, func(err error) { outcomes <- err })
	}
	for range transactionRecords {
		if err := <-outcomes; err != nil {
			return err
		}
	}
	if rand.IntN(4) == 0 {
		return client.EndTransaction(context.Background(), kgo.TryAbort)
	}
	fmt.Println(event, "committing")
	if err := client.EndTransaction(context.Background(), kgo.TryCommit); err != nil {
		return err
	}
	fmt.Println(event, "committed")
	return nil
}

func (h *historian) read() {
	client := h.connect(
		kgo.ConsumeTopics("plain", "idempotent", "transactional"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(500*time.Millisecond),
	)
	for h.going.Err() == nil {
		fetches := client.PollFetches(h.going)
		fetches.EachError(func(topic string, partition int32, err error) {
			if _, isLoss := errors.AsType[*kgo.ErrDataLoss](err); isLoss {
				log.Panic(err)
			}
			log.Print(topic, partition, err)
		})
		for record := range fetches.RecordsAll() {
			fmt.Printf("read %s %d %d %s %s\n", record.Topic, record.Partition, record.Offset, record.Key, h.name)
		}
	}
}
