// Sends each given API a good request and a failing one at every version that the server advertises,
// and prints "KEY VERSION" for each. kmsg shares no code with the broker. A reply must decode, encode
// back to the same bytes, and carry the expected error code.

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A session talks to the leader of the only partition of a topic of its own.
type session struct {
	conn    net.Conn
	topic   string
	topicID [16]byte
}

func checkVersions(server string, keys []string) {
	s := &session{conn: must(net.Dial("tcp", server))}
	s.topic, s.topicID = s.newTopic()
	s.moveToLeader()
	for _, api := range s.call(kmsg.NewPtrApiVersionsRequest(), 0).(*kmsg.ApiVersionsResponse).ApiKeys {
		if !slices.Contains(keys, strconv.Itoa(int(api.ApiKey))) {
			continue
		}
		key := kmsg.Key(api.ApiKey)
		probe, known := probes[key]
		if !known {
			log.Fatalf("%s is advertised: add a probe for it", key.Name())
		}
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			if key == kmsg.Produce && version < 3 {
				continue // Advertised and refused, as by Kafka.
			}
			for _, good := range []bool{true, false} {
				if got, want := probe(s, version, good); got != want {
					log.Fatalf("%s v%d (good: %t): error %d, want %d", key.Name(), version, good, got, want)
				}
			}
			fmt.Println(api.ApiKey, version)
		}
	}
}

func (s *session) call(request kmsg.Request, version int16) kmsg.Response {
	name := fmt.Sprintf("%s v%d", kmsg.NameForKey(request.Key()), version)
	if version > request.MaxVersion() {
		log.Fatalf("%s is newer than kmsg", name)
	}
	request.SetVersion(version)
	correlation := rand.Int32()
	must(s.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("versions")).AppendRequest(nil, request, correlation)))

	var header struct{ Size, Correlation int32 }
	if err := binary.Read(s.conn, binary.BigEndian, &header); err != nil || header.Correlation != correlation {
		log.Fatalf("%s: reply header %+v, %v", name, header, err)
	}
	body := make([]byte, header.Size-4)
	must(io.ReadFull(s.conn, body))
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // The header's empty list of tagged fields.
	}
	response := request.ResponseKind()
	if err := response.ReadFrom(body); err != nil {
		log.Fatalf("%s: %v in %x", name, err, body)
	}
	if again := response.AppendTo(nil); !bytes.Equal(again, body) {
		log.Fatalf("%s: received %x, which encodes back as %x", name, body, again)
	}
	return response
}

func freshName() string {
	return fmt.Sprintf("versions-%x", rand.Uint64())
}

func (s *session) newTopic() (string, [16]byte) {
	created := s.create(freshName(), 7)
	return created.Topic, created.TopicID
}

func (s *session) create(name string, version int16) kmsg.CreateTopicsResponseTopic {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 1}}
	return s.call(request, version).(*kmsg.CreateTopicsResponse).Topics[0]
}

func (s *session) describe(name string, version int16) *kmsg.MetadataResponse {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	return s.call(request, version).(*kmsg.MetadataResponse)
}

// Kafka, unlike corelog, may answer CreateTopics before the partition is ready, hence the loops.
func (s *session) moveToLeader() {
	metadata := s.describe(s.topic, 9)
	for metadata.Topics[0].ErrorCode != 0 {
		metadata = s.describe(s.topic, 9)
	}
	for _, node := range metadata.Brokers {
		if node.NodeID == metadata.Topics[0].Partitions[0].Leader {
			s.conn = must(net.Dial("tcp", net.JoinHostPort(node.Host, strconv.Itoa(int(node.Port)))))
		}
	}
	for code, _ := probeListOffsets(s, 1, true); code != 0; {
		code, _ = probeListOffsets(s, 1, true)
	}
}
