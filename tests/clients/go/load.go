// franz-go as the load that tests/broker/cluster/faults.rs describes, with two members in its group.

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const loadPartitions = 6

// ledger is what the members of the group have done between them.
type ledger struct {
	sync.Mutex
	read, committed [loadPartitions]int64
}

func runLoad(servers, group, topic string) {
	input, endInput := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		endInput()
	}()
	reading, stopReading := context.WithCancel(context.Background())
	var done ledger
	var members sync.WaitGroup
	for range 2 {
		members.Go(func() { consumeLoad(reading, servers, group, topic, &done) })
	}
	written := produceLoad(input, servers, topic)
	for done.leastCommitted() < written {
		time.Sleep(beat)
	}
	stopReading()
	members.Wait()
}

// impatientClient soon gives up on a broker that is paused, and never on a record.
func impatientClient(servers string, options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(servers, ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.Dialer(dialAndGreet),
		// Or a broker that is killed while it is greeted passes for one that wants TLS.
		kgo.AlwaysRetryEOF(),
		kgo.MetadataMinAge(beat),
		kgo.RequestTimeoutOverhead(time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return beat / 2 }),
	)...))
}

// dialAndGreet counts a broker that does not answer ApiVersions as unreachable. The kernel accepts connections
// for a paused process, and franz-go looks for another coordinator only when it cannot connect.
func dialAndGreet(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	var size uint32
	check(conn.SetDeadline(time.Now().Add(3 * beat)))
	_, err = conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, kmsg.NewPtrApiVersionsRequest(), 0))
	if err == nil {
		err = binary.Read(conn, binary.BigEndian, &size)
	}
	if err == nil {
		_, err = io.CopyN(io.Discard, conn, int64(size))
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: errors.Join(err, conn.Close())}
	}
	return conn, conn.SetDeadline(time.Time{})
}

// produceLoad returns how many numbers it wrote to each partition.
func produceLoad(input context.Context, servers, topic string) (count int64) {
	client := impatientClient(servers,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(time.Second),
		kgo.UnknownTopicRetries(-1),
		kgo.StopProducerOnDataLossDetected(),
	)
	defer client.Close()
	for ; input.Err() == nil; count++ {
		for partition := range int32(loadPartitions) {
			record := &kgo.Record{Topic: topic, Partition: partition, Key: strconv.AppendInt(nil, count, 10)}
			record.Value = make([]byte, rand.IntN(500))
			client.Produce(context.Background(), record, func(record *kgo.Record, err error) {
				check(err)
				checkPlace(record)
			})
		}
		time.Sleep(5 * time.Millisecond)
	}
	check(client.Flush(context.Background()))
	return count
}

func consumeLoad(reading context.Context, servers, group, topic string, done *ledger) {
	client := impatientClient(servers,
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(topic),
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(beat),
		kgo.FetchMaxWait(beat),
	)
	defer client.CloseAllowingRebalance()
	for {
		fetches := client.PollFetches(reading)
		if reading.Err() != nil {
			return
		}
		for _, failure := range fetches.Errors() {
			// The client joins again after it has lost touch with the coordinator.
			if _, passing := errors.AsType[*kgo.ErrGroupSession](failure.Err); !passing {
				log.Panic(failure)
			}
			log.Print(failure)
		}
		records := fetches.Records()
		done.noteRead(records)
		// A commit must get through in the end, since no later one may follow it.
		for len(records) > 0 {
			err := client.CommitRecords(reading, records...)
			if err == nil {
				done.noteCommitted(records)
				break
			}
			log.Print("commit: ", err)
			if errors.Is(err, kerr.UnknownMemberID) {
				log.Panic("the coordinator has forgotten a member")
			}
			// A coordinator was lost during a rebalance. The member joins again and reads these anew.
			if errors.Is(err, kerr.IllegalGeneration) {
				break
			}
			time.Sleep(beat)
		}
		client.AllowRebalance()
	}
}

func checkPlace(record *kgo.Record) {
	if string(record.Key) != strconv.FormatInt(record.Offset, 10) {
		log.Panicf("number %s is at offset %d of partition %d", record.Key, record.Offset, record.Partition)
	}
}

// noteRead allows no gap, and no repeat of what has been committed.
func (done *ledger) noteRead(records []*kgo.Record) {
	done.Lock()
	defer done.Unlock()
	before := slices.Min(done.read[:])
	for _, record := range records {
		checkPlace(record)
		next := done.read[record.Partition]
		if record.Offset > next || record.Offset < done.committed[record.Partition] {
			log.Panicf("offset %d of partition %d came in place of %d", record.Offset, record.Partition, next)
		}
		done.read[record.Partition] = max(next, record.Offset+1)
	}
	if after := slices.Min(done.read[:]); after > before {
		fmt.Println(after)
	}
}

func (done *ledger) noteCommitted(records []*kgo.Record) {
	done.Lock()
	defer done.Unlock()
	for _, record := range records {
		done.committed[record.Partition] = record.Offset + 1
	}
}

func (done *ledger) leastCommitted() int64 {
	done.Lock()
	defer done.Unlock()
	return slices.Min(done.committed[:])
}
