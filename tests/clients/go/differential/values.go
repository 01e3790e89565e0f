package main

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// For each topic setting, a good value and then others.
var settings = map[string][]any{
	"retention.bytes":                {"1000000000", "-1", "x", "", " 5000000000 ", "1.5"},
	"cleanup.policy":                 {"delete", "compact,delete", "delete, compact", "none", ""},
	"max.message.bytes":              {"2000000", "80", "-1", "4294967296"},
	"min.insync.replicas":            {"1", "2", "0"},
	"min.cleanable.dirty.ratio":      {"0.25", "1", "2", "half"},
	"unclean.leader.election.enable": {"false", "TRUE", "yes"},
	"no.such.setting":                {"1", ""},
}

var settingNames = []any{"retention.bytes", "cleanup.policy", "max.message.bytes", "min.insync.replicas",
	"min.cleanable.dirty.ratio", "unclean.leader.election.enable"}

// The value of a field, or nil if its type says how to fill it.
func (m *maker) value(name string) any {
	for _, source := range []func(string) any{m.ofSecurity, m.ofGroups, m.ofTransactions, m.ofTopics, m.ofRecords} {
		if value := source(name); value != nil {
			return value
		}
	}
	switch name {
	case "ClusterID", "ReplicaState", "LastFetchedEpoch", "ReplicaDirectoryID", "HighWatermark", "NodeID", "Rack", "RackID", "Reason",
		"RetentionTimeMillis", "LogStartOffset", "MaxNumOffsets", "ForgottenTopics", "TransactionVersion", "Cursor":
		return unchanged
	case "TimeoutMillis":
		return timeoutMillis
	case "ValidateOnly":
		return m.mostly(false, true)
	case "ClientSoftwareName", "ClientSoftwareVersion":
		return m.mostly("a-1.0", "", "not a name")
	case "EndpointType":
		return m.mostly(1, 0, 2)
	case "BrokerID", "VoterID":
		return 7
	case "VoterDirectoryID":
		return [16]byte{1}
	case "Dir":
		return "/no/such/directory"
	case "Topics":
		if m.is(kmsg.Metadata, kmsg.OffsetFetch, kmsg.DescribeLogDirs, kmsg.ListPartitionReassignments) {
			return m.mostly(nil, null)
		}
	}
	return nil
}

func (m *maker) named(choices ...any) string {
	return m.prefix + m.any(choices...).(string)
}

func (m *maker) topicName() string {
	odd := []any{m.prefix + "c", m.prefix + "c", m.prefix + " ?", ""}
	if m.is(kmsg.CreateTopics) {
		return m.mostly(m.named("a", "c", "c"), odd...).(string)
	}
	return m.mostly(m.named("a", "a", "b"), odd...).(string)
}

func (m *maker) ofRecords(name string) any {
	switch name {
	case "Acks":
		return m.mostly(m.any(-1, 1), 2)
	case "Records":
		return m.batch()
	case "ReplicaID":
		return -1
	case "MaxWaitMillis":
		return 0
	case "MinBytes":
		return m.mostly(1, 0, -1)
	case "MaxBytes", "PartitionMaxBytes":
		return m.mostly(1<<20, 0, 1, 100)
	case "IsolationLevel":
		return m.any(0, 1)
	case "SessionID":
		return m.mostly(0, 12345)
	case "SessionEpoch":
		return m.mostly(-1, 3)
	case "CurrentLeaderEpoch":
		return m.mostly(m.any(-1, 0), 1)
	case "LeaderEpoch":
		return m.mostly(m.any(-1, 0), 1)
	case "FetchOffset", "Offset":
		return m.mostly(m.any(0, 0, 1, 2, 4), -1, -2, 1000)
	case "Timestamp":
		return m.mostly(m.any(-1, -2, -3, firstTimestamp+m.random.IntN(12)), -4, -5, -9, 0)
	}
	return nil
}

func (m *maker) ofTopics(name string) any {
	switch name {
	case "Topic", "TopicNames[]", "SubscribedTopicNames[]", "ResourceName":
		if m.is(kmsg.DescribeQuorum) {
			return m.mostly("__cluster_metadata", "other")
		}
		m.topic = m.topicName()
		return m.topic
	case "TopicID":
		if m.is(kmsg.Metadata, kmsg.DeleteTopics) {
			return null
		}
		if id, isKnown := m.topicIDs[m.topic]; isKnown {
			return id
		}
		return [16]byte{7, byte(len(m.topic))}
	case "Partition", "Partitions[]":
		m.partition = int32(m.mostly(m.any(0, 0, 1), 2, -1).(int))
		return m.partition
	case "NumPartitions":
		return m.mostly(m.any(-1, 1, 3), 0, -2)
	case "ReplicationFactor":
		return m.mostly(m.any(-1, 1), 0, 2, -2)
	case "ReplicaAssignment", "Assignment":
		return m.mostly(null, nil)
	case "Replicas":
		return m.mostly([]int32{1}, null, []int32{}, []int32{1, 1}, []int32{7}, []int32{-1})
	case "Count":
		return m.mostly(3, 2, 1, 4, -1)
	case "ResponsePartitionLimit":
		return m.mostly(100, 0, 1, 3)
	case "ElectionType":
		return m.any(0, 1)
	case "ResourceType":
		return m.mostly(2, 0, 99)
	case "Name", "ConfigNames[]":
		m.setting = m.mostly(m.any(settingNames...), "no.such.setting").(string)
		return m.setting
	case "Value":
		return m.mostly(m.mostly(settings[m.setting][0], settings[m.setting][1:]...), null)
	case "Op":
		return m.mostly(m.any(0, 0, 1), 2, 3, 9)
	}
	return nil
}

func (m *maker) ofTransactions(name string) any {
	id := func() any { return m.mostly(m.prefix+"t", m.prefix+"u", "") }
	switch name {
	case "TransactionID":
		if m.isTransactional = m.random.IntN(2) == 0; !m.isTransactional {
			return null
		}
		return id()
	case "TransactionalID", "TransactionalIDs[]":
		if m.is(kmsg.InitProducerID) {
			return m.mostly(id(), null)
		}
		return id()
	case "ProducerID", "ProducerIDFilters[]":
		if m.is(kmsg.InitProducerID) {
			if m.isTransactional = m.random.IntN(2) == 0; !m.isTransactional {
				return -1
			}
		}
		return m.mostly(m.transactional.id, 1<<40, -1)
	case "ProducerEpoch":
		if m.is(kmsg.InitProducerID) && !m.isTransactional {
			return m.mostly(-1, 0)
		}
		return m.transactional.epoch + int16(m.mostly(0, -1, 1).(int))
	case "TransactionTimeoutMillis":
		return m.mostly(60000, 0, -1, 1<<30)
	case "Committed":
		return m.mostly(false, true)
	case "CoordinatorEpoch":
		return 0
	case "ProducerIDFilters", "StateFilters":
		return m.any(null, null, nil)
	case "StateFilters[]":
		return m.any("Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "ongoing")
	case "DurationFilterMillis":
		return m.mostly(-1, 3600000)
	case "TransactionalIDPattern":
		return m.mostly(null, "", ".*t", "t", "(")
	}
	return nil
}

// A group has at most one member, since others would make its replies depend on time.
func (m *maker) ofGroups(name string) any {
	joins := m.is(kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat)
	switch name {
	case "Group", "Groups[]", "CoordinatorKey", "CoordinatorKeys[]":
		if joins {
			return m.mostly(m.prefix+"g", "")
		}
		return m.mostly(m.prefix+"g", m.prefix+"h", "")
	case "CoordinatorType":
		return m.mostly(m.any(0, 1), 9)
	case "MemberID":
		if m.member == "" && m.is(kmsg.ConsumerGroupHeartbeat) {
			return "chosen"
		} else if joins {
			return m.member
		}
		return m.mostly(m.member, "stranger", "")
	case "Generation", "MemberEpoch":
		if m.is(kmsg.ConsumerGroupHeartbeat) {
			return m.mostly(max(m.generation, 0), -1, -2, 0, m.generation+1)
		}
		return m.mostly(m.generation, -1, m.generation-1, m.generation+1)
	case "InstanceID":
		if joins {
			return null
		}
		return m.mostly(null, "instance")
	case "SessionTimeoutMillis":
		return m.mostly(60000, 1, 1<<30)
	case "RebalanceTimeoutMillis":
		return 60000
	case "ProtocolType":
		return m.mostly("other", "another", "")
	case "Protocol":
		return m.mostly("first", "second")
	case "MemberAssignment":
		return []byte("assignment")
	case "Metadata":
		return m.mostly("metadata", "", null, strings.Repeat("m", 5000))
	case "StatesFilter", "TypesFilter":
		return m.any(null, null, nil)
	case "StatesFilter[]":
		return m.any("Stable", "empty", "CompletingRebalance", "Reconciling", "none")
	case "TypesFilter[]":
		return m.any("classic", "Consumer", "none")
	case "SubscribedTopicRegex":
		return m.mostly(null, "", "(")
	case "ServerAssignor":
		return m.mostly(null, "range", "uniform", "none")
	}
	switch {
	case name == "Name" && m.is(kmsg.JoinGroup):
		return m.mostly("first", "second")
	case name == "Topics" && m.is(kmsg.ConsumerGroupHeartbeat):
		return m.mostly(append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, m.assigned...), null)
	}
	return nil
}

func (m *maker) ofSecurity(name string) any {
	switch {
	case m.within("ACLs"):
		return m.ofACLs(name)
	case m.within("Quotas"):
		return m.ofQuotas(name)
	case m.within("SASL"):
		return m.any("PLAIN", "")
	case !m.within("SCRAM"):
		return nil
	}
	switch name {
	case "Name":
		return m.userName()
	case "Mechanism":
		return m.mostly(1, 0, 3)
	case "Iterations":
		return m.mostly(4096, 4095, 16385, -1)
	case "Salt", "SaltedPassword":
		return make([]byte, 32)
	}
	return nil
}

// To delete and set one user's credential in one request is an odd value.
func (m *maker) userName() string {
	name := m.mostly(m.named("x", "y"), "").(string)
	if m.within("Deletion") {
		m.deletedUsers = append(m.deletedUsers, name)
	} else if slices.Contains(m.deletedUsers, name) {
		m.field = "twice"
		return m.mostly(m.prefix+"z", name).(string)
	}
	return name
}

func (m *maker) ofACLs(name string) any {
	orAny := func(value, wildcard any) any {
		if m.is(kmsg.CreateACLs) {
			return value
		}
		return m.any(value, wildcard, wildcard)
	}
	switch name {
	case "ResourceType":
		return orAny(m.mostly(m.any(2, 3, 5), 1, 4, 6, 7), 1)
	case "ResourceName":
		return orAny(m.mostly(m.any("or", "orders", "*"), "kafka-cluster", ""), null)
	case "ResourcePatternType":
		return orAny(m.mostly(m.any(3, 4), 1, 2), m.any(1, 2))
	case "Principal":
		return orAny(m.mostly(m.any("User:x", "User:*"), "x", "Group:y", ""), null)
	case "Host":
		return orAny(m.any("*", "127.0.0.1"), null)
	case "Operation":
		return orAny(m.mostly(2+m.random.IntN(11), 1, 13, 14), 1)
	case "PermissionType":
		return orAny(m.mostly(m.any(2, 3), 1), 1)
	}
	return nil
}

// No quota is for a default entity, since that would apply to this program.
func (m *maker) ofQuotas(name string) any {
	switch name {
	case "Type", "EntityType":
		return m.mostly(m.any("user", "client-id"), "", "none")
	case "Name":
		return m.named("x", "y")
	case "MatchType":
		m.setting = m.mostly(m.any("exact", "any"), "default", "none").(string)
		return map[string]int{"exact": 0, "default": 1, "any": 2, "none": 9}[m.setting]
	case "Match":
		if name := m.named("x", "y"); m.mostly(m.setting == "exact", true, false).(bool) {
			return name
		}
		return null
	case "Key":
		return m.mostly(m.any("producer_byte_rate", "consumer_byte_rate", "controller_mutation_rate"), "none", "")
	case "Value":
		return m.mostly(1e9, 0.0, -1.0, 1000.5, 1e30)
	case "Remove":
		return m.mostly(false, true)
	}
	return nil
}
