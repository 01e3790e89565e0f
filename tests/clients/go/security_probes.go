package main

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The server has neither SASL nor an authorizer, so it refuses the first five however good they are.
func init() {
	probes[kmsg.SASLHandshake] = probeSASLHandshake
	probes[kmsg.SASLAuthenticate] = probeSASLAuthenticate
	probes[kmsg.CreateACLs] = probeCreateACLs
	probes[kmsg.DeleteACLs] = probeDeleteACLs
	probes[kmsg.DescribeACLs] = probeDescribeACLs
	probes[kmsg.AlterUserSCRAMCredentials] = probeAlterUsers
	probes[kmsg.DescribeUserSCRAMCredentials] = probeDescribeUsers
	probes[kmsg.AlterClientQuotas] = probeAlterQuotas
	probes[kmsg.DescribeClientQuotas] = probeDescribeQuotas
}

func probeSASLHandshake(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.SASLHandshakeRequest{Mechanism: pick(good, "PLAIN", "")}
	return s.call(request, version).(*kmsg.SASLHandshakeResponse).ErrorCode, kerr.IllegalSaslState.Code
}

func probeSASLAuthenticate(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(pick(good, "\x00a\x00b", ""))}
	return s.call(request, version).(*kmsg.SASLAuthenticateResponse).ErrorCode, kerr.IllegalSaslState.Code
}

func probeCreateACLs(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType:        kmsg.ACLResourceTypeTopic,
		ResourceName:        pick(good, s.topic, ""),
		ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal:           "User:a",
		Host:                "*",
		Operation:           kmsg.ACLOperationRead,
		PermissionType:      kmsg.ACLPermissionTypeAllow,
	}}}
	return s.call(request, version).(*kmsg.CreateACLsResponse).Results[0].ErrorCode, kerr.SecurityDisabled.Code
}

func probeDeleteACLs(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType:        kmsg.ACLResourceTypeAny,
		ResourceName:        pick(good, &s.topic, nil),
		ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation:           kmsg.ACLOperationAny,
		PermissionType:      kmsg.ACLPermissionTypeAny,
	}}}
	return s.call(request, version).(*kmsg.DeleteACLsResponse).Results[0].ErrorCode, kerr.SecurityDisabled.Code
}

func probeDescribeACLs(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.DescribeACLsRequest{
		ResourceType:        kmsg.ACLResourceTypeAny,
		ResourceName:        pick(good, &s.topic, nil),
		ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation:           kmsg.ACLOperationAny,
		PermissionType:      kmsg.ACLPermissionTypeAny,
	}
	return s.call(request, version).(*kmsg.DescribeACLsResponse).ErrorCode, kerr.SecurityDisabled.Code
}

func (s *session) createUser(name string, iterations int32, version int16) int16 {
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: name, Mechanism: 1, Iterations: iterations, Salt: []byte(name), SaltedPassword: make([]byte, 32)},
	}}
	return s.call(request, version).(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode
}

func probeAlterUsers(s *session, version int16, good bool) (got, want int16) {
	return s.createUser(freshName(), pick[int32](good, 4096, 1), version), unless(good, kerr.UnacceptableCredential)
}

func probeDescribeUsers(s *session, version int16, good bool) (got, want int16) {
	name := freshName()
	if good {
		s.createUser(name, 4096, 0)
	}
	request := &kmsg.DescribeUserSCRAMCredentialsRequest{
		Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: name}},
	}
	reply := s.call(request, version).(*kmsg.DescribeUserSCRAMCredentialsResponse)
	return reply.Results[0].ErrorCode, unless(good, kerr.ResourceNotFound)
}

func probeAlterQuotas(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &s.topic}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: pick(good, "producer_byte_rate", "speed"), Value: 1e6}},
	}}}
	reply := s.call(request, version).(*kmsg.AlterClientQuotasResponse)
	return reply.Entries[0].ErrorCode, unless(good, kerr.InvalidRequest)
}

func probeDescribeQuotas(s *session, version int16, good bool) (got, want int16) {
	request := &kmsg.DescribeClientQuotasRequest{Components: []kmsg.DescribeClientQuotasRequestComponent{
		{EntityType: pick(good, "user", "planet"), MatchType: kmsg.QuotasMatchTypeAny},
	}}
	reply := s.call(request, version).(*kmsg.DescribeClientQuotasResponse)
	return reply.ErrorCode, unless(good, kerr.UnsupportedVersion)
}
