package main

import (
	"log"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	probes[kmsg.DescribeProducers] = probeDescribeProducers
	probes[kmsg.WriteTxnMarkers] = probeWriteTxnMarkers
	for key, probe := range map[kmsg.Key]func(t *transaction, version int16, good bool) (got, want int16){
		kmsg.AddOffsetsToTxn:      probeAddOffsetsToTxn,
		kmsg.AddPartitionsToTxn:   probeAddPartitionsToTxn,
		kmsg.DescribeTransactions: probeDescribeTransactions,
		kmsg.EndTxn:               probeEndTxn,
		kmsg.ListTransactions:     probeListTransactions,
		kmsg.TxnOffsetCommit:      probeTxnOffsetCommit,
	} {
		probes[key] = func(s *session, version int16, good bool) (got, want int16) {
			t := s.newTransaction()
			defer t.conn.Close()
			return probe(t, version, good)
		}
	}
}

// A transaction is a session with the coordinator of a transactional id of its own, at epoch 0.
type transaction struct {
	session
	id       string
	producer int64
}

func (s *session) newTransaction() *transaction {
	t := &transaction{id: freshName()}
	t.session = s.atCoordinator(1, t.id)
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &t.id, 60_000
	for {
		reply := t.call(request, 4).(*kmsg.InitProducerIDResponse)
		if err := kerr.ErrorForCode(reply.ErrorCode); !kerr.IsRetriable(err) {
			check(err)
			t.producer = reply.ProducerID
			return t
		}
	}
}

// The transactional id's producer if good, and else another.
func (t *transaction) producerID(good bool) int64 {
	return pick(good, t.producer, t.producer+1)
}

func (t *transaction) addOffsets(version int16, producer int64, group string) int16 {
	request := kmsg.NewPtrAddOffsetsToTxnRequest()
	request.TransactionalID, request.ProducerID, request.Group = t.id, producer, group
	return t.call(request, version).(*kmsg.AddOffsetsToTxnResponse).ErrorCode
}

func probeAddOffsetsToTxn(t *transaction, version int16, good bool) (got, want int16) {
	g := t.newGroup()
	defer g.conn.Close()
	return t.addOffsets(version, t.producerID(good), g.id), unless(good, kerr.InvalidProducerIDMapping)
}

func probeAddPartitionsToTxn(t *transaction, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.TransactionalID, request.ProducerID = t.id, t.producerID(good)
	request.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.topic, Partitions: []int32{0}}}
	request.Transactions = []kmsg.AddPartitionsToTxnRequestTransaction{{
		TransactionalID: t.id,
		ProducerID:      request.ProducerID,
		Topics:          []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: t.topic, Partitions: []int32{0}}},
	}}
	reply := t.call(request, version).(*kmsg.AddPartitionsToTxnResponse)
	want = unless(good, kerr.InvalidProducerIDMapping)
	if version >= 4 {
		return reply.Transactions[0].Topics[0].Partitions[0].ErrorCode, want
	}
	return reply.Topics[0].Partitions[0].ErrorCode, want
}

func probeEndTxn(t *transaction, version int16, good bool) (got, want int16) {
	probeAddPartitionsToTxn(t, 3, true)
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID, request.ProducerID, request.Commit = t.id, t.producerID(good), true
	reply := t.call(request, version).(*kmsg.EndTxnResponse)
	if good && version >= 5 && (reply.ProducerID != t.producer || reply.ProducerEpoch != 1) {
		log.Fatalf("EndTxn v%d: %+v does not raise the epoch of producer %d", version, reply, t.producer)
	}
	return reply.ErrorCode, unless(good, kerr.InvalidProducerIDMapping)
}

func probeTxnOffsetCommit(t *transaction, version int16, good bool) (got, want int16) {
	g := t.newGroup()
	defer g.conn.Close()
	check(kerr.ErrorForCode(t.addOffsets(3, t.producer, g.id)))
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.ProducerID, request.Group = t.id, t.producer, g.id
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic:      pick(good, t.topic, freshName()),
		Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{kmsg.NewTxnOffsetCommitRequestTopicPartition()},
	}}
	reply := g.call(request, version).(*kmsg.TxnOffsetCommitResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeDescribeTransactions(t *transaction, version int16, good bool) (got, want int16) {
	probeAddPartitionsToTxn(t, 3, true)
	request := kmsg.NewPtrDescribeTransactionsRequest()
	request.TransactionalIDs = []string{pick(good, t.id, "")}
	reply := t.call(request, version).(*kmsg.DescribeTransactionsResponse)
	return reply.TransactionStates[0].ErrorCode, unless(good, kerr.InvalidRequest)
}

func probeListTransactions(t *transaction, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrListTransactionsRequest()
	request.TransactionalIDPattern = kmsg.StringPtr(pick(good, t.id, "("))
	reply := t.call(request, version).(*kmsg.ListTransactionsResponse)
	listed := slices.ContainsFunc(reply.TransactionStates, func(state kmsg.ListTransactionsResponseTransactionState) bool {
		return state.TransactionalID == t.id
	})
	if good && !listed {
		log.Fatalf("ListTransactions v%d: %+v lacks %s", version, reply, t.id)
	}
	return reply.ErrorCode, unless(good || version < 2, kerr.InvalidRegularExpression)
}

func probeDescribeProducers(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDescribeProducersRequest()
	request.Topics = []kmsg.DescribeProducersRequestTopic{{Topic: pick(good, s.topic, freshName()), Partitions: []int32{0}}}
	reply := s.call(request, version).(*kmsg.DescribeProducersResponse)
	return reply.Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

func probeWriteTxnMarkers(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrWriteTxnMarkersRequest()
	request.Markers = []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: 1 << 40,
		Topics:     []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: pick(good, s.topic, freshName()), Partitions: []int32{0}}},
	}}
	reply := s.call(request, version).(*kmsg.WriteTxnMarkersResponse)
	return reply.Markers[0].Topics[0].Partitions[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}
