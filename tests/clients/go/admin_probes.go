package main

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() {
	probes[kmsg.AlterConfigs] = probeAlterConfigs
	probes[kmsg.DescribeLogDirs] = probeDescribeLogDirs
	probes[kmsg.IncrementalAlterConfigs] = probeIncrementalAlterConfigs
}

func probeAlterConfigs(s *session, version int16, good bool) (got, want int16) {
	name, _ := s.newTopic()
	setting := kmsg.AlterConfigsRequestResourceConfig{Name: "retention.ms", Value: kmsg.StringPtr(pick(good, "1000", "soon"))}
	request := kmsg.NewPtrAlterConfigsRequest()
	request.Resources = []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic,
		ResourceName: name,
		Configs:      []kmsg.AlterConfigsRequestResourceConfig{setting},
	}}
	reply := s.call(request, version).(*kmsg.AlterConfigsResponse)
	return reply.Resources[0].ErrorCode, unless(good, kerr.InvalidConfig)
}

func probeIncrementalAlterConfigs(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic,
		ResourceName: pick(good, s.topic, freshName()),
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
		},
	}}
	reply := s.call(request, version).(*kmsg.IncrementalAlterConfigsResponse)
	return reply.Resources[0].ErrorCode, unless(good, kerr.UnknownTopicOrPartition)
}

// An unknown topic is no error here: it is left out of the reply.
func probeDescribeLogDirs(s *session, version int16, good bool) (got, want int16) {
	request := kmsg.NewPtrDescribeLogDirsRequest()
	request.Topics = []kmsg.DescribeLogDirsRequestTopic{{Topic: pick(good, s.topic, freshName()), Partitions: []int32{0}}}
	reply := s.call(request, version).(*kmsg.DescribeLogDirsResponse)
	return reply.ErrorCode + reply.Dirs[0].ErrorCode, 0
}
