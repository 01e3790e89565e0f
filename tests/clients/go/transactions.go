// franz-go as the program that tests/broker/exactly_once/clients.rs describes.

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type transactor struct {
	server, topic string
	producers     map[string]*kgo.Client
}

func runTransactions(server, topic string) {
	t := transactor{server, topic, map[string]*kgo.Client{}}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		switch err := t.obey(context.Background(), strings.Fields(input.Text())); {
		case err == nil:
			fmt.Println("ok")
		case errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch):
			fmt.Println("fenced")
		default:
			fmt.Println(err)
		}
	}
}

func (t transactor) options(id string) []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(t.server), kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// A test keeps one open while several JVMs start.
		kgo.TransactionTimeout(10 * time.Minute),
	}
}

func (t transactor) obey(ctx context.Context, words []string) error {
	producer := t.producers[words[1]]
	switch words[0] {
	case "init":
		t.producers[words[1]] = must(kgo.NewClient(t.options(t.topic)...))
		_, _, err := t.producers[words[1]].ProducerID(ctx)
		return err
	case "begin":
		return producer.BeginTransaction()
	case "send":
		value := []byte(words[2])
		first, second := kgo.Record{Topic: t.topic, Value: value}, kgo.Record{Topic: t.topic, Partition: 1, Value: value}
		return producer.ProduceSync(ctx, &first, &second).FirstErr()
	case "commit", "abort":
		return producer.EndTransaction(ctx, words[0] == "commit")
	case "copy":
		return t.copy(ctx, must(strconv.Atoi(words[1])), words[2] == "commit")
	}
	return fmt.Errorf("no command %q", words[0])
}

func (t transactor) copy(ctx context.Context, count int, commit bool) error {
	session := must(kgo.NewGroupTransactSession(append(t.options(t.topic+".copy"),
		kgo.ConsumerGroup(t.topic),
		kgo.ConsumeTopics(t.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...))
	defer session.Close()
	check(session.Begin())
	for copied := 0; copied < count; {
		fetches := session.PollFetches(ctx)
		check(fetches.Err())
		for _, r := range fetches.Records() {
			check(session.ProduceSync(ctx, &kgo.Record{Topic: t.topic + ".copy", Partition: r.Partition, Value: r.Value}).FirstErr())
			copied++
		}
	}
	committed, err := session.End(ctx, kgo.TransactionEndTry(commit))
	if err == nil && committed != commit {
		return errors.New("the session aborted")
	}
	return err
}
