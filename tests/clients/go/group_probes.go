package main

import (
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	for key, probe := range map[kmsg.Key]func(g *group, version int16, good bool) (got, want int16){
		kmsg.ConsumerGroupDescribe:  probeConsumerGroupDescribe,
		kmsg.ConsumerGroupHeartbeat: probeConsumerGroupHeartbeat,
		kmsg.DeleteGroups:           probeDeleteGroups,
		kmsg.DescribeGroups:         probeDescribeGroups,
		kmsg.Heartbeat:              probeHeartbeat,
		kmsg.JoinGroup:              probeJoinGroup,
		kmsg.LeaveGroup:             probeLeaveGroup,
		kmsg.ListGroups:             probeListGroups,
		kmsg.OffsetCommit:           probeOffsetCommit,
		kmsg.OffsetDelete:           probeOffsetDelete,
		kmsg.OffsetFetch:            probeOffsetFetch,
		kmsg.SyncGroup:              probeSyncGroup,
	} {
		probes[key] = func(s *session, version int16, good bool) (got, want int16) {
			g := s.newGroup()
			defer g.conn.Close()
			return probe(g, version, good)
		}
	}
}

// A group is a session with the coordinator of a group of its own.
type group struct {
	session
	id string
}

func (s *session) newGroup() *group {
	id := freshName()
	return &group{s.atCoordinator(0, id), id}
}

// The session's topic, on a new connection to the coordinator of a group (kind 0) or a transactional id (1).
func (s *session) atCoordinator(kind int8, key string) session {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType, request.CoordinatorKey = kind, key
	found := s.call(request, 3).(*kmsg.FindCoordinatorResponse)
	check(kerr.ErrorForCode(found.ErrorCode))
	conn := must(net.Dial("tcp", net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port)))))
	return session{conn: conn, topic: s.topic, topicID: s.topicID}
}

func (g *group) join(version int16, sessionMillis int32) *kmsg.JoinGroupResponse {
	request := kmsg.NewPtrJoinGroupRequest()
	request.Group, request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = g.id, sessionMillis, 60_000
	request.ProtocolType = "probe"
	request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: []byte("m")}}
	reply := g.call(request, version).(*kmsg.JoinGroupResponse)
	if reply.ErrorCode == kerr.MemberIDRequired.Code {
		request.MemberID = reply.MemberID
		return g.call(request, version).(*kmsg.JoinGroupResponse)
	}
	return reply
}

// The id of a member of generation 1 if good, and else of none.
func (g *group) member(good bool) string {
	return pick(good, g.join(9, 60_000).MemberID, "nobody")
}

func probeJoinGroup(g *group, version int16, good bool) (got, want int16) {
	return g.join(version, pick[int32](good, 60_000, 0)).ErrorCode, unless(good, kerr.InvalidSessionTimeout)
}

func probeSyncGroup(g *group, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrSyncGroupRequest()
	request.Group, request.Generation, request.MemberID = g.id, 1, g.member(good)
	request.ProtocolType, request.Protocol = kmsg.StringPtr("probe"), kmsg.StringPtr("p")
	request.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: request.MemberID, MemberAssignment: []byte("a")}}
	return g.call(request, version).(*kmsg.SyncGroupResponse).ErrorCode, unless(good, kerr.UnknownMemberID)
}

func probeHeartbeat(g *group, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group, request.Generation, request.MemberID = g.id, 1, g.member(good)
	return g.call(request, version).(*kmsg.HeartbeatResponse).ErrorCode, unless(good, kerr.UnknownMemberID)
}

func probeLeaveGroup(g *group, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID = g.id, g.member(good)
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	reply := g.call(request, version).(*kmsg.LeaveGroupResponse)
	if version >= 3 {
		reply.ErrorCode = reply.Members[0].ErrorCode
	}
	return reply.ErrorCode, unless(good, kerr.UnknownMemberID)
}

func probeOffsetCommit(g *group, version int16, good bool) (got, want int16) {
	partition := kmsg.NewOffsetCommitRequestTopicPartition()
	partition.Partition, partition.Offset = pick[int32](good, 0, 9), 7
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = g.id
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: g.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{partition}}}
	reply := g.call(request, version).(*kmsg.OffsetCommitResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

// An id whose group another shard coordinates.
func (g *group) foreignID() string {
	for {
		other := g.newGroup()
		check(other.conn.Close())
		if other.conn.RemoteAddr().String() != g.conn.RemoteAddr().String() {
			return other.id
		}
	}
}

func probeOffsetFetch(g *group, version int16, good bool) (got, want int16) {
	probeOffsetCommit(g, 9, true)
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = pick(good, g.id, g.foreignID())
	request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: g.topic, Partitions: []int32{0}}}
	request.Groups = []kmsg.OffsetFetchRequestGroup{{Group: request.Group, MemberEpoch: -1}}
	reply := g.call(request, version).(*kmsg.OffsetFetchResponse)
	if version >= 8 {
		reply.ErrorCode = reply.Groups[0].ErrorCode
	} else if version < 2 {
		reply.ErrorCode = reply.Topics[0].Partitions[0].ErrorCode
	}
	return reply.ErrorCode, unless(good, kerr.NotCoordinator)
}

func probeOffsetDelete(g *group, version int16, good bool) (got, want int16) {
	probeOffsetCommit(g, 9, good)
	request := kmsg.NewPtrOffsetDeleteRequest()
	request.Group = g.id
	request.Topics = []kmsg.OffsetDeleteRequestTopic{{Topic: g.topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}}
	return g.call(request, version).(*kmsg.OffsetDeleteResponse).ErrorCode, unless(good, kerr.GroupIDNotFound)
}

// No request can make it fail.
func probeListGroups(g *group, version int16, good bool) (got, want int16) {
	g.member(good)
	return g.call(kmsg.NewPtrListGroupsRequest(), version).(*kmsg.ListGroupsResponse).ErrorCode, 0
}

func probeDescribeGroups(g *group, version int16, good bool) (got, want int16) {
	if good {
		probeSyncGroup(g, 5, true)
	}
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups, request.IncludeAuthorizedOperations = []string{g.id}, true
	reply := g.call(request, version).(*kmsg.DescribeGroupsResponse)
	return reply.Groups[0].ErrorCode, unless(good || version < 6, kerr.GroupIDNotFound)
}

func probeDeleteGroups(g *group, version int16, good bool) (got, want int16) {
	probeOffsetCommit(g, 9, good)
	request := kmsg.NewPtrDeleteGroupsRequest()
	request.Groups = []string{g.id}
	return g.call(request, version).(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode, unless(good, kerr.GroupIDNotFound)
}

func probeConsumerGroupHeartbeat(g *group, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.MemberID, request.RebalanceTimeoutMillis = g.id, pick(version > 0, "m", ""), 60_000
	request.SubscribedTopicNames, request.Topics = []string{g.topic}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	request.ServerAssignor = kmsg.StringPtr(pick(good, "range", "none"))
	return g.call(request, version).(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode, unless(good, kerr.UnsupportedAssignor)
}

func probeConsumerGroupDescribe(g *group, version int16, good bool) (got, want int16) {
	probeConsumerGroupHeartbeat(g, 1, good)
	request := kmsg.NewPtrConsumerGroupDescribeRequest()
	request.Groups, request.IncludeAuthorizedOperations = []string{g.id}, true
	reply := g.call(request, version).(*kmsg.ConsumerGroupDescribeResponse)
	return reply.Groups[0].ErrorCode, unless(good, kerr.GroupIDNotFound)
}
