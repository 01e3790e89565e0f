package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	timeoutMillis = 10000
	// One value in so many is an odd one.
	rarity = 14
	// Fixed, so that both sides get the same. The brokers keep records for ever.
	firstTimestamp = 1_000_000
)

// A maker fills in one request, field by field. No draw may depend on an id that a broker has made up.
type maker struct {
	*side
	api    apiVersion
	random *rand.Rand
	// Of the enclosing structs.
	topic, setting  string
	partition       int32
	isTransactional bool
	deletedUsers    []string
	// The struct's type, such as FetchRequestTopic.
	owner string
	field string
	// A request has at most one odd value, since brokers need not agree on which of two faults comes first.
	oddField string
}

// `null` stands for the zero value, and `unchanged` for kmsg's default.
type special int

const (
	null special = iota
	unchanged
)

func (m *maker) any(choices ...any) any {
	return oneOf(m.random, choices...)
}

func (m *maker) mostly(usual any, odd ...any) any {
	if unusual := m.any(odd...); m.random.IntN(rarity) == 0 && m.oddField == "" {
		m.oddField = m.field
		return unusual
	}
	return usual
}

func (m *maker) is(keys ...kmsg.Key) bool {
	return slices.Contains(keys, m.api.key)
}

func (m *maker) fill(target reflect.Value) {
	if withDefaults, has := target.Addr().Interface().(interface{ Default() }); has {
		withDefaults.Default()
	}
	for index := range target.NumField() {
		name, field := target.Type().Field(index).Name, target.Field(index)
		m.owner = target.Type().Name()
		if name != "Version" && name != "UnknownTags" {
			m.set(name, field)
		}
	}
}

func (m *maker) set(name string, field reflect.Value) {
	m.field = name
	value := m.value(name)
	switch {
	case value == unchanged:
	case value == null:
		field.SetZero()
	case value != nil && field.Kind() == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		field.Elem().Set(reflect.ValueOf(value).Convert(field.Type().Elem()))
	case value != nil:
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	case field.Kind() == reflect.Bool:
		field.SetBool(m.random.IntN(2) == 0)
	case field.Kind() == reflect.Struct:
		m.fill(field)
	case field.Kind() == reflect.Slice && field.Type().Elem().Kind() != reflect.Uint8:
		m.fillList(name, field)
	default:
		panic(fmt.Sprintf("%s.%s needs values in values.go", m.owner, name))
	}
}

// The items differ in what names them. An item of a list of plain values is filled as the field `NAME[]`.
func (m *maker) fillList(name string, list reflect.Value) {
	list.Set(reflect.MakeSlice(list.Type(), 0, 2))
	var taken []string
	count := m.mostly(m.any(1, 1, 2), 0).(int)
	// Kafka never answers a request without one.
	if name == "Transactions" {
		count = 1
	}
	for range count {
		item, identity := reflect.New(list.Type().Elem()).Elem(), ""
		if item.Kind() == reflect.Struct {
			m.fill(item)
			for _, field := range []string{"Topic", "Partition", "Group", "Type", "Name", "Key", "EntityType", "ResourceName"} {
				if value := reflect.Indirect(item.FieldByName(field)); value.IsValid() {
					identity = fmt.Sprint(value)
					break
				}
			}
		} else {
			m.set(name+"[]", item)
			identity = fmt.Sprint(item)
		}
		if !slices.Contains(taken, identity) {
			taken = append(taken, identity)
			list.Set(reflect.Append(list, item))
		}
	}
}

func (m *maker) within(part string) bool {
	return strings.Contains(m.owner, part)
}

// A batch of one to three records.
func (m *maker) batch() []byte {
	count := 1 + m.random.Int32N(3)
	time := firstTimestamp + m.random.Int64N(10)
	batch := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: time, MaxTimestamp: time + int64(count-1), LastOffsetDelta: count - 1, NumRecords: count,
	}
	for delta := range count {
		record := kmsg.Record{OffsetDelta: delta, TimestampDelta64: int64(delta), Value: []byte("value")}
		record.Key = oneOf(m.random, nil, []byte("k"), []byte("k"))
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	flaw := m.mostly(m.mostly("", "gap", "repeat", "older", "newer"), "crc", "count", "control", "empty", "two", "time")
	if flaw != "" {
		m.oddField = flaw.(string)
	}
	if writer := m.idempotent; m.random.IntN(2) == 0 || m.isTransactional {
		if m.isTransactional {
			writer, batch.Attributes = m.transactional, 0x10
		}
		place := place{m.topic, m.partition}
		batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = writer.id, writer.epoch, writer.sequences[place]
		batch.FirstSequence += map[any]int32{"gap": 5, "repeat": -count}[flaw]
		batch.ProducerEpoch += map[any]int16{"older": -1, "newer": 1}[flaw]
		// Kafka remembers the least sequence that a transaction has tried, and corelog does not. Naming the case
		// keeps that from excusing any other gap.
		if m.isTransactional {
			batch.FirstSequence = max(batch.FirstSequence, 0)
			if flaw == "gap" && writer.sequences[place] == 0 {
				m.oddField = "start"
			}
		}
	}
	batch.NumRecords += map[any]int32{"count": 1}[flaw]
	batch.Attributes |= map[any]int16{"control": 0x20}[flaw]
	batch.MaxTimestamp += map[any]int64{"time": 7}[flaw]
	batch.Length = int32(len(batch.AppendTo(nil)) - 12)
	encoded := batch.AppendTo(nil)
	checksum := crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli))
	binary.BigEndian.PutUint32(encoded[17:], checksum+map[any]uint32{"crc": 1}[flaw])
	return bytes.Repeat(encoded, 1+map[any]int{"empty": -1, "two": 1}[flaw])
}
