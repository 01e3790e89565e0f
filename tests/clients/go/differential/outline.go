package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const memberIDRequired = 79

// An outline is a message as paths and values, without what two correct brokers need not agree on.
// An item of a list has its name in its path, so the order of a list is not compared.
type outline map[string]string

// Addresses, times, sizes, texts for people, and each broker's own versions, features and quorum.
var ignored = regexp.MustCompile(`^(Version|UnknownTags|ErrorMessage|ThrottleMillis|Documentation|Port|ClusterID|` +
	`StartTimestamp|LastTimestamp|Dir|Size|TotalBytes|UsableBytes|ApiKeys|.*Features.*|CurrentLeader|SnapshotID|DivergingEpoch|ReplicaState|ReplicaDirectoryID|CurrentVoters|Observers|Nodes)$`)

var naming = []string{"Topic", "TopicID", "Partition", "Group", "Key", "Name", "User", "TransactionalID", "ProducerID",
	"MemberID", "Mechanism", "Type", "Entity", "ResourceType", "ResourceName", "ResourcePatternType", "Principal",
	"Operation", "PermissionType"}

var passing = regexp.MustCompile("COORDINATOR_LOAD_IN_PROGRESS|COORDINATOR_NOT_AVAILABLE|NOT_COORDINATOR|CONCURRENT_TRANS")
var sequenceName = regexp.MustCompile("d[0-9a-f]{8}-|^__")

// Only if nothing in the request has succeeded.
func isPassing(response kmsg.Response) bool {
	reply := (&side{}).outline(response)
	return passing.MatchString(reply.String()) && (response.Key() != kmsg.Produce.Int16() || reply.successes() == 0)
}

func (s *side) alias(kind string, id any) {
	if _, isKnown := s.aliases[id]; !isKnown {
		count := 0
		for _, alias := range s.aliases {
			count += strings.Count(alias, kind)
		}
		s.aliases[id] = fmt.Sprint(kind, " ", count)
	}
}

func (s *side) outline(message any) outline {
	if message == nil {
		return outline{".Connection": "closed"}
	}
	o := outline{}
	s.walk(o, "", "", reflect.ValueOf(message).Elem())
	return o
}

func (s *side) walk(o outline, path, name string, value reflect.Value) {
	switch value = reflect.Indirect(value); {
	case !value.IsValid():
		o[path] = "null"
	case value.Kind() == reflect.Struct:
		for index := range value.NumField() {
			if name := value.Type().Field(index).Name; !ignored.MatchString(name) {
				s.walk(o, path+"."+name, name, value.Field(index))
			}
		}
	case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
		for index := range value.Len() {
			label := s.label(value.Index(index))
			if inner := value.Index(index).FieldByName("Partitions"); inner.IsValid() && inner.Len() == 0 &&
				!value.Index(index).FieldByName("ErrorCode").IsValid() {
				continue
			}
			// Listings also show other sequences' things, and the internal topics.
			if !sequenceName.MatchString(label) || strings.Contains(label, "__cluster") {
				s.walk(o, fmt.Sprintf("%s[%s]", path, cmp.Or(label, fmt.Sprint(index))), name, value.Index(index))
			}
		}
	default:
		o[path] = s.text(name, value)
	}
}

func (s *side) label(item reflect.Value) string {
	var words []string
	for _, name := range naming {
		switch field := reflect.Indirect(item.FieldByName(name)); {
		case !field.IsValid() || name == "TopicID" && (len(words) > 0 || field.IsZero()):
		case field.Kind() == reflect.Slice:
			for index := range field.Len() {
				words = append(words, s.label(field.Index(index)))
			}
			slices.Sort(words)
		case !field.IsZero() || name != "Topic" || !hasTopicID(item):
			words = append(words, cmp.Or(s.text(name, field), "''"))
		}
	}
	return strings.Join(words, " ")
}

func hasTopicID(item reflect.Value) bool {
	id := item.FieldByName("TopicID")
	return id.IsValid() && !id.IsZero()
}

func (s *side) text(name string, value reflect.Value) string {
	switch {
	case strings.HasSuffix(name, "ErrorCode") && value.Int() != 0:
		return kerr.TypedErrorForCode(int16(value.Int())).Message
	case name == "RecordBatches" || name == "Records":
		return s.batches(value.Bytes())
	case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		return fmt.Sprintf("%.20q", value.Bytes())
	case name == "Partitions":
		return fmt.Sprint(slices.Sorted(slices.Values(value.Interface().([]int32))))
	case name == "SubscribedTopics":
		return strings.ReplaceAll(fmt.Sprint(slices.Sorted(slices.Values(value.Interface().([]string)))), s.prefix, "")
	case name == "MemberEpoch" || name == "Epoch" || name == "AssignmentEpoch":
		return fmt.Sprint(min(value.Int(), 1))
	case name == "Timestamp" && value.Int() > 2*firstTimestamp:
		return "the time of a marker"
	case name == "TopicID" && value.IsZero():
		return "0"
	case strings.HasSuffix(name, "ID") && s.aliases[value.Interface()] != "":
		return strings.ReplaceAll(s.aliases[value.Interface()], s.prefix, "")
	case name == "TopicID":
		return "another id"
	}
	return fmt.Sprintf("%.60s", strings.ReplaceAll(fmt.Sprint(value), s.prefix, ""))
}

// A batch that is cut short at the end is left out, as a client leaves it out.
func (s *side) batches(data []byte) (text string) {
	for len(data) > 12 && len(data) >= 12+int(binary.BigEndian.Uint32(data[8:])) {
		var batch kmsg.RecordBatch
		must(0, batch.ReadFrom(data[:12+binary.BigEndian.Uint32(data[8:])]))
		if batch.Attributes&0x20 != 0 {
			batch.MaxTimestamp = 0
		}
		text += fmt.Sprintf("<%d+%d attributes %d epoch %d time %d %s/%d/%d %x>", batch.FirstOffset, batch.NumRecords,
			batch.Attributes, batch.PartitionLeaderEpoch, batch.MaxTimestamp, s.aliases[batch.ProducerID],
			batch.ProducerEpoch, batch.FirstSequence, batch.Records)
		data = data[12+batch.Length:]
	}
	return text
}

func (o outline) successes() (count int) {
	for path, value := range o {
		if strings.HasSuffix(path, ".ErrorCode") && value == "0" {
			count++
		}
	}
	return count
}

// Whether both sides have the same error here or further out, beside which other fields mean nothing.
func (o outline) sharesError(other outline, path string) bool {
	for end := range len(path) {
		code := path[:end] + ".ErrorCode"
		if path[end] == '.' && o[code] != "" && o[code] != "0" && o[code] == other[code] {
			return true
		}
	}
	return false
}

// Of the names in a path, a difference keeps only a setting's.
var labels = regexp.MustCompile(`(Configs\[[^]]*\])|\[[^]]*\]`)

// Each as "PATH: KAFKA'S, CORELOG'S". If error codes differ, only those.
func (o outline) differences(other outline) []string {
	all := maps.Clone(o)
	maps.Copy(all, other)
	var codes, rest []string
	for _, path := range slices.Sorted(maps.Keys(all)) {
		kafka, inKafka := o[path]
		corelog, inCorelog := other[path]
		if inKafka == inCorelog && kafka == corelog || o.sharesError(other, path) {
			continue
		}
		absent := map[bool]string{false: "absent"}
		difference := fmt.Sprintf("%s: %s, %s", labels.ReplaceAllString(path[1:], "$1"),
			kafka+absent[inKafka], corelog+absent[inCorelog])
		if path == ".Connection" {
			return []string{difference}
		} else if strings.HasSuffix(path, ".ErrorCode") {
			codes = append(codes, difference)
		} else {
			rest = append(rest, difference)
		}
	}
	if len(codes) > 0 {
		return codes
	}
	return rest
}

func (o outline) String() string {
	var text strings.Builder
	last := ""
	for _, path := range slices.Sorted(maps.Keys(o)) {
		dot := strings.LastIndex(path, ".")
		parent, name := path[:dot], path[dot+1:]
		if parent != last {
			fmt.Fprintf(&text, "| %s: ", parent)
		}
		last = parent
		fmt.Fprintf(&text, "%s=%s ", name, o[path])
	}
	return text.String()
}
