package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A side is one of the two brokers, and what the present sequence has learnt from it.
type side struct {
	address string
	conn    net.Conn
	known
}

type known struct {
	// Every name in a sequence begins with it.
	prefix   string
	topicIDs map[string][16]byte
	// Ids that a broker makes up are compared by the order in which they first appear.
	aliases                   map[any]string
	idempotent, transactional producer
	member                    string
	generation                int32
	assigned                  []kmsg.ConsumerGroupHeartbeatRequestTopic
}

type producer struct {
	id        int64
	epoch     int16
	sequences map[place]int32
}

type place struct {
	topic     string
	partition int32
}

var reading = regexp.MustCompile("Describe|List|Fetch|Metadata|Find|ForLeaderEpoch|ApiVersions|SASL")
var takingEffectLater = regexp.MustCompile("^(Create|Delete|Alter|Incremental|EndTxn|InitProducerID|ConsumerGroupH)")

func changesState(key kmsg.Key) bool {
	return !reading.MatchString(key.Name())
}

// Gives nil if the broker closes the connection.
func (s *side) call(request kmsg.Request, version int16) kmsg.Response {
	if s.conn == nil {
		s.conn = must(net.Dial("tcp", s.address))
	}
	request.SetVersion(version)
	_ = s.conn.SetDeadline(time.Now().Add(20 * time.Second))
	must(s.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential")).AppendRequest(nil, request, 1)))
	var header struct{ Size, Correlation int32 }
	if err := binary.Read(s.conn, binary.BigEndian, &header); err != nil {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			log.Printf("%s does not answer %s", s.address, kmsg.NameForKey(request.Key()))
		}
		_ = s.conn.Close()
		s.conn = nil
		return nil
	}
	body := make([]byte, header.Size-4)
	must(io.ReadFull(s.conn, body))
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // The header's empty list of tagged fields.
	}
	response := request.ResponseKind()
	return must(response, response.ReadFrom(body))
}

// Repeats a request that a client would repeat unchanged.
func (s *side) insist(request kmsg.Request, version int16) (response kmsg.Response) {
	for range 200 {
		if response = s.call(request, version); !isPassing(response) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return response
}

func (s *side) advertised() map[kmsg.Key][]int16 {
	versions := map[kmsg.Key][]int16{}
	for _, api := range s.call(kmsg.NewPtrApiVersionsRequest(), 0).(*kmsg.ApiVersionsResponse).ApiKeys {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			versions[kmsg.Key(api.ApiKey)] = append(versions[kmsg.Key(api.ApiKey)], version)
		}
	}
	return versions
}

// A sequence starts with the topics a and b, of two partitions each, and with two producers.
func (s *side) begin(prefix string) {
	s.known = known{prefix: prefix, topicIDs: map[string][16]byte{}, aliases: map[any]string{}, generation: -1}
	create := &kmsg.CreateTopicsRequest{TimeoutMillis: timeoutMillis}
	ends := &kmsg.ListOffsetsRequest{ReplicaID: -1}
	for _, name := range []string{prefix + "a", prefix + "b"} {
		create.Topics = append(create.Topics,
			kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 2, ReplicationFactor: 1})
		ends.Topics = append(ends.Topics, kmsg.ListOffsetsRequestTopic{
			Topic: name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: 0}, {Partition: 1}},
		})
	}
	s.call(create, 7)
	for s.outline(s.call(ends, 1)).successes() < 4 {
		time.Sleep(10 * time.Millisecond)
	}
	s.learnTopics()
	for kind := range int8(2) {
		s.insist(&kmsg.FindCoordinatorRequest{CoordinatorKey: prefix, CoordinatorType: kind}, 1)
	}
	for _, id := range []*string{nil, new(prefix + "t")} {
		request := &kmsg.InitProducerIDRequest{TransactionalID: id, TransactionTimeoutMillis: 60000}
		s.learn(request, s.insist(request, 0))
	}
}

// Removes what a later sequence's listings could not tell from its own, and what takes room.
func (s *side) end() {
	s.insist(&kmsg.InitProducerIDRequest{TransactionalID: new(s.prefix + "t"), TransactionTimeoutMillis: 60000}, 0)
	topics := []string{s.prefix + "a", s.prefix + "b", s.prefix + "c"}
	s.call(&kmsg.DeleteTopicsRequest{TopicNames: topics, TimeoutMillis: timeoutMillis}, 1)
	s.call(&kmsg.DeleteGroupsRequest{Groups: []string{""}}, 0)
	all := kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}
	s.call(&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{all}}, 1)
}

// Both sides make the same request from the same draw, but for the ids that each has handed out.
func (s *side) step(api apiVersion, draw uint64, settle time.Duration) (sent, received outline, oddField string) {
	request := api.key.Request()
	request.SetVersion(api.version)
	maker := maker{side: s, api: api, random: rand.New(rand.NewPCG(draw, 0))}
	maker.fill(reflect.ValueOf(request).Elem())
	response := s.insist(request, api.version)
	if takingEffectLater.MatchString(api.key.Name()) {
		time.Sleep(settle)
	}
	s.learn(request, response)
	switch reply := response.(type) {
	case *kmsg.FetchResponse:
		dropNeedlessAborts(reply)
	case *kmsg.OffsetFetchResponse:
		for _, group := range request.(*kmsg.OffsetFetchRequest).Groups {
			if api.version >= 9 && group.MemberID != nil && *group.MemberID == "" {
				maker.oddField = "emptyMember"
			}
		}
	case *kmsg.ListOffsetsResponse:
		if s.namesDeletedRecord(reply) {
			maker.oddField = "deleted"
		}
	}
	return s.outline(request), s.outline(response), maker.oddField
}

func (s *side) namesDeletedRecord(reply *kmsg.ListOffsetsResponse) bool {
	for _, topic := range reply.Topics {
		for _, found := range topic.Partitions {
			earliest := kmsg.ListOffsetsRequestTopicPartition{Partition: found.Partition, Timestamp: -2}
			asked := kmsg.ListOffsetsRequestTopic{Topic: topic.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{earliest}}
			request := &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}}
			if found.Offset >= 0 && found.Offset < s.call(request, 1).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset {
				return true
			}
		}
	}
	return false
}

// Kafka lists aborted transactions also for a partition whose batches found no room.
func dropNeedlessAborts(fetched *kmsg.FetchResponse) {
	for _, topic := range fetched.Topics {
		for index, partition := range topic.Partitions {
			if len(partition.RecordBatches) == 0 && len(partition.AbortedTransactions) > 0 {
				topic.Partitions[index].AbortedTransactions = partition.AbortedTransactions[:0]
			}
		}
	}
}

// Those of the present sequence.
func (s *side) emptyGroups() (groups []string) {
	request := &kmsg.ListGroupsRequest{StatesFilter: []string{"Empty"}}
	for _, listed := range s.call(request, 4).(*kmsg.ListGroupsResponse).Groups {
		if listed.Group == "" || strings.HasPrefix(listed.Group, s.prefix) {
			groups = append(groups, listed.Group)
		}
	}
	return groups
}

func (s *side) hasOffsets(group string) bool {
	return len(s.call(&kmsg.OffsetFetchRequest{Group: group}, 7).(*kmsg.OffsetFetchResponse).Topics) > 0
}

func (s *side) learnTopics() {
	for _, topic := range s.call(kmsg.NewPtrMetadataRequest(), 12).(*kmsg.MetadataResponse).Topics {
		s.topicIDs[*topic.Topic] = topic.TopicID
		s.aliases[topic.TopicID] = "id of " + *topic.Topic
	}
}

func (s *side) learn(request kmsg.Request, response kmsg.Response) {
	switch reply := response.(type) {
	case *kmsg.CreateTopicsResponse:
		s.learnTopics()
	case *kmsg.ProduceResponse:
		s.learnOfProduce(request.(*kmsg.ProduceRequest), reply)
	case *kmsg.InitProducerIDResponse:
		id, fresh := request.(*kmsg.InitProducerIDRequest).TransactionalID, s.newProducer(reply.ProducerID, reply.ProducerEpoch)
		if reply.ErrorCode == 0 && id == nil {
			s.idempotent = fresh
		} else if reply.ErrorCode == 0 && *id == s.prefix+"t" {
			s.transactional = fresh
		}
	case *kmsg.EndTxnResponse:
		if reply.ErrorCode == 0 && reply.Version >= 5 {
			s.transactional = s.newProducer(reply.ProducerID, reply.ProducerEpoch)
		}
	case *kmsg.JoinGroupResponse:
		if reply.ErrorCode == 0 || reply.ErrorCode == memberIDRequired {
			s.member, s.generation = reply.MemberID, reply.Generation
			s.alias("member", s.member)
		}
	case *kmsg.LeaveGroupResponse:
		if reply.ErrorCode == 0 && (reply.Version < 3 || s.outline(reply).successes() > 1) {
			s.member, s.generation = "", -1
		}
	case *kmsg.ConsumerGroupHeartbeatResponse:
		s.learnOfHeartbeat(reply)
	}
}

func (s *side) newProducer(id int64, epoch int16) producer {
	if id >= 0 {
		s.alias("producer", id)
	}
	return producer{id, epoch, map[place]int32{}}
}

// A producer's next sequence follows the last that was taken.
func (s *side) learnOfProduce(request *kmsg.ProduceRequest, reply *kmsg.ProduceResponse) {
	taken := map[place]bool{}
	for _, topic := range reply.Topics {
		name := cmp.Or(topic.Topic, strings.TrimPrefix(s.aliases[topic.TopicID], "id of "))
		for _, partition := range topic.Partitions {
			taken[place{name, partition.Partition}] = partition.ErrorCode == 0
		}
	}
	for _, topic := range request.Topics {
		for _, partition := range topic.Partitions {
			at, batch := place{topic.Topic, partition.Partition}, kmsg.RecordBatch{}
			if !taken[at] || batch.ReadFrom(partition.Records) != nil {
				continue
			}
			for _, writer := range []producer{s.idempotent, s.transactional} {
				if writer.id == batch.ProducerID && writer.epoch == batch.ProducerEpoch {
					writer.sequences[at] = max(writer.sequences[at], batch.FirstSequence+batch.NumRecords)
				}
			}
		}
	}
}

func (s *side) learnOfHeartbeat(reply *kmsg.ConsumerGroupHeartbeatResponse) {
	if reply.ErrorCode != 0 {
		return
	}
	if reply.MemberEpoch < 0 {
		s.member, s.generation, s.assigned = "", -1, nil
		return
	}
	s.member, s.generation = *reply.MemberID, reply.MemberEpoch
	s.alias("member", s.member)
	if reply.Assignment != nil {
		s.assigned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, topic := range reply.Assignment.Topics {
			s.assigned = append(s.assigned, kmsg.ConsumerGroupHeartbeatRequestTopic(topic))
		}
	}
}
