package main

import (
	"encoding/binary"
	"hash/crc32"
	"log"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A probe sends one request, good or not, and returns the error code it got and the one Kafka gives.
var probes = map[kmsg.Key]func(s *session, version int16, good bool) (got, want int16){
	kmsg.ApiVersions:             probeAPIVersions,
	kmsg.CreatePartitions:        probeCreatePartitions,
	kmsg.CreateTopics:            probeCreateTopics,
	kmsg.DeleteRecords:           probeDeleteRecords,
	kmsg.DeleteTopics:            probeDeleteTopics,
	kmsg.DescribeCluster:         probeDescribeCluster,
	kmsg.DescribeConfigs:         probeDescribeConfigs,
	kmsg.DescribeTopicPartitions: probeDescribeTopicPartitions,
	kmsg.Fetch:                   probeFetch,
	kmsg.FindCoordinator:         probeFindCoordinator,
	kmsg.InitProducerID:          probeInitProducerID,
	kmsg.ListOffsets:             probeListOffsets,
	kmsg.Metadata:                probeMetadata,
	kmsg.OffsetForLeaderEpoch:    probeOffsetForLeaderEpoch,
	kmsg.Produce:                 probeProduce,
}

func pick[T any](good bool, ifGood, ifBad T) T {
	if good {
		return ifGood
	}
	return ifBad
}

func unless(good bool, err *kerr.Error) int16 {
	return pick(good, 0, err.Code)
}

func probeAPIVersions(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = pick(good, "probe", "not a name"), "1"
	reply := s.call(request, version).(*kmsg.ApiVersionsResponse)
	return reply.ErrorCode, unless(good || version < 3, kerr.InvalidRequest)
}

func probeCreatePartitions(s *session, version int16, good bool) (got, want int16) {
	name, _ := s.newTopic()
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: pick[int32](good, 2, 1)}}
	reply := s.call(request, version).(*kmsg.CreatePartitionsResponse)
	return reply.Topics[0].ErrorCode, unless(good, kerr.InvalidPartitions)
}

func probeCreateTopics(s *session, version int16, good bool) (got, want int16) {
	return s.create(pick(good, freshName(), s.topic), version).ErrorCode, unless(good, kerr.TopicAlreadyExists)
}

func probeDeleteRecords(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDeleteRecordsRequest()
	partition := kmsg.DeleteRecordsRequestTopicPartition{Offset: pick[int64](good, 0, 1<<40)}
	request.Topics = []kmsg.DeleteRecordsRequestTopic{
		{Topic: s.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{partition}},
	}
	reply := s.call(request, version).(*kmsg.DeleteRecordsResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.OffsetOutOfRange)
}

func probeDeleteTopics(s *session, version int16, good bool) (got, want int16) {
	name := freshName()
	if good {
		name, _ = s.newTopic()
	}
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{name}
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	reply := s.call(request, version).(*kmsg.DeleteTopicsResponse)
	return reply.Topics[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeDescribeCluster(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.EndpointType = pick[int8](good, 1, 9)
	reply := s.call(request, version).(*kmsg.DescribeClusterResponse)
	return reply.ErrorCode, unless(good || version < 1, kerr.UnsupportedEndpointType)
}

func probeDescribeConfigs(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.IncludeSynonyms, request.IncludeDocumentation = true, true
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: pick(good, s.topic, freshName())},
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
	}
	reply := s.call(request, version).(*kmsg.DescribeConfigsResponse)
	return reply.Resources[0].ErrorCode + reply.Resources[1].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeDescribeTopicPartitions(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDescribeTopicPartitionsRequest()
	request.Topics = []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: pick(good, s.topic, freshName())}}
	reply := s.call(request, version).(*kmsg.DescribeTopicPartitionsResponse)
	return reply.Topics[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeFetch(s *session, version int16, good bool) (got, want int16) {
	probeProduce(s, 3, true)
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = pick[int64](good, 0, 1<<40), 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MinBytes, request.MaxWaitMillis = -1, 1, 10_000
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: s.topic, TopicID: s.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	reply := s.call(request, version).(*kmsg.FetchResponse).Topics[0].Partitions[0]
	if reply.RecordBatches == nil || (len(reply.RecordBatches) > 0) != good {
		log.Fatalf("Fetch v%d (good: %t): records are %#v", version, good, reply.RecordBatches)
	}
	return reply.ErrorCode, unless(good, kerr.OffsetOutOfRange)
}

func probeFindCoordinator(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorKey, request.CoordinatorKeys = "group", []string{"group"}
	request.CoordinatorType = pick[int8](good, 0, 9)
	reply := s.call(request, version).(*kmsg.FindCoordinatorResponse)
	if version >= 4 {
		reply.ErrorCode = reply.Coordinators[0].ErrorCode
	}
	return reply.ErrorCode, unless(good || version < 1, kerr.InvalidRequest)
}

func probeInitProducerID(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID = pick(good, nil, kmsg.StringPtr(""))
	for {
		code := s.call(request, version).(*kmsg.InitProducerIDResponse).ErrorCode
		if code != kerr.CoordinatorLoadInProgress.Code {
			return code, unless(good, kerr.InvalidRequest)
		}
	}
}

func probeListOffsets(s *session, version int16, good bool) (got, want int16) {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp = pick[int32](good, 0, 9), -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: s.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}},
	}
	reply := s.call(request, version).(*kmsg.ListOffsetsResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeMetadata(s *session, version int16, good bool) (got, want int16) {
	reply := s.describe(pick(good, s.topic, "not a name"), version)
	return reply.Topics[0].ErrorCode, unless(good, kerr.InvalidTopicException)
}

func probeOffsetForLeaderEpoch(s *session, version int16, good bool) (got, want int16) {
	partition := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	partition.Partition = pick[int32](good, 0, 9)
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: s.topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{partition}},
	}
	reply := s.call(request, version).(*kmsg.OffsetForLeaderEpochResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeProduce(s *session, version int16, good bool) (got, want int16) {
	record := kmsg.Record{Value: []byte("probe")}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	header := kmsg.RecordBatch{Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1}
	header.Records = record.AppendTo(nil)
	header.Length = int32(len(header.AppendTo(nil)) - 12)
	batch := header.AppendTo(nil)
	crc := crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli))
	binary.BigEndian.PutUint32(batch[17:], pick(good, crc, ^crc))

	request := kmsg.NewPtrProduceRequest()
	request.Acks = -1
	request.Topics = []kmsg.ProduceRequestTopic{
		{Topic: s.topic, TopicID: s.topicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}
	reply := s.call(request, version).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	if (reply.BaseOffset != -1) != good {
		log.Fatalf("Produce v%d (good: %t): error %d, base offset %d", version, good, reply.ErrorCode, reply.BaseOffset)
	}
	return reply.ErrorCode, unless(good, kerr.CorruptMessage)
}
