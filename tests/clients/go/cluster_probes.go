package main

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	probes[kmsg.AlterPartitionAssignments] = probeAlterPartitionReassignments
	probes[kmsg.AlterReplicaLogDirs] = probeAlterReplicaLogDirs
	probes[kmsg.DescribeQuorum] = probeDescribeQuorum
	probes[kmsg.ElectLeaders] = probeElectLeaders
	probes[kmsg.ListPartitionReassignments] = probeListPartitionReassignments
	probes[kmsg.RemoveRaftVoter] = probeRemoveRaftVoter
	probes[kmsg.UnregisterBroker] = probeUnregisterBroker
}

const unknownNode = 9999

// The good request names the replicas that the partition has.
func probeAlterPartitionReassignments(s *session, version int16, good bool) (got, want int16) {
	replicas := pick(good, s.describe(s.topic, 9).Topics[0].Partitions[0].Replicas, []int32{unknownNode})
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      s.topic,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
	}}
	reply := s.call(request, version).(*kmsg.AlterPartitionAssignmentsResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.InvalidReplicaAssignment)
}

// An unknown topic is no error here: it is left out of the reply.
func probeListPartitionReassignments(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	request.Topics = pick(good, nil, []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: freshName(), Partitions: []int32{0}}})
	return s.call(request, version).(*kmsg.ListPartitionReassignmentsResponse).ErrorCode, 0
}

func probeAlterReplicaLogDirs(s *session, version int16, good bool) (got, want int16) {
	dirs := s.call(kmsg.NewPtrDescribeLogDirsRequest(), 1).(*kmsg.DescribeLogDirsResponse).Dirs
	request := kmsg.NewPtrAlterReplicaLogDirsRequest()
	request.Dirs = []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir:    pick(good, dirs[0].Dir, "/nowhere"),
		Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: s.topic, Partitions: []int32{0}}},
	}}
	reply := s.call(request, version).(*kmsg.AlterReplicaLogDirsResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.LogDirNotFound)
}

func probeElectLeaders(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrElectLeadersRequest()
	request.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: pick(good, s.topic, freshName()), Partitions: []int32{0}}}
	reply := s.call(request, version).(*kmsg.ElectLeadersResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, pick(good, kerr.ElectionNotNeeded, kerr.UnknownTopicOrPartition).Code
}

func probeDescribeQuorum(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{
		Topic:      pick(good, "__cluster_metadata", s.topic),
		Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}
	reply := s.call(request, version).(*kmsg.DescribeQuorumResponse)
	if reply.ErrorCode != 0 {
		return reply.ErrorCode, 0
	}
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

// A single node has no voter to spare, so no request can succeed.
func probeRemoveRaftVoter(s *session, version int16, _ bool) (got, want int16) {
	request := kmsg.NewPtrRemoveRaftVoterRequest()
	request.ClusterID, request.VoterID = kmsg.StringPtr("another"), unknownNode
	return s.call(request, version).(*kmsg.RemoveRaftVoterResponse).ErrorCode, kerr.InconsistentClusterID.Code
}

// Nor has it a broker to spare.
func probeUnregisterBroker(s *session, version int16, _ bool) (got, want int16) {
	request := kmsg.NewPtrUnregisterBrokerRequest()
	request.BrokerID = unknownNode
	return s.call(request, version).(*kmsg.UnregisterBrokerResponse).ErrorCode, kerr.BrokerIDNotRegistered.Code
}
