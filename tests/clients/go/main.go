// The Go clients that the tests drive.
//
//	go-clients franz-go|sarama SERVER COUNT TOPIC...   the round trip of tests/broker/clients.rs
//	go-clients versions SERVER API_KEY...              see versions.go
//	go-clients member KIND SERVER GROUP TOPIC          see member.go
//	go-clients load SERVERS GROUP TOPIC                see load.go
//	go-clients transactions SERVER TOPIC               see transactions.go
//	go-clients history SERVERS ROLE                    see history.go
//	go-clients logins CA_FILE LOGIN...                 see logins.go
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

const partitions = 4

func main() {
	log.SetFlags(log.Lshortfile)
	if os.Args[1] == "member" {
		runMember(os.Args[2], os.Args[3], os.Args[4], os.Args[5])
		return
	}
	if os.Args[1] == "load" {
		runLoad(os.Args[2], os.Args[3], os.Args[4])
		return
	}
	if os.Args[1] == "transactions" {
		runTransactions(os.Args[2], os.Args[3])
		return
	}
	if os.Args[1] == "history" {
		runHistory(os.Args[2], os.Args[3])
		return
	}
	if os.Args[1] == "logins" {
		runLogins(os.Args[2], os.Args[3:])
		return
	}
	mode, server := os.Args[1], os.Args[2]
	if mode == "versions" {
		checkVersions(server, os.Args[3:])
		return
	}
	roundTrip := map[string]func(server, topic, codec string, count int){
		"franz-go": franzRoundTrip,
		"sarama":   saramaRoundTrip,
	}[mode]
	for _, topic := range os.Args[4:] {
		codec, _, _ := strings.Cut(topic, "-")
		roundTrip(server, topic, codec, must(strconv.Atoi(os.Args[3])))
	}
}

func keyAndValue(n int) (key, value []byte) {
	return []byte(strconv.Itoa(n)), []byte(strings.Repeat(fmt.Sprintf("v%d.", n), 50))
}

func checkAcknowledged(n int, offset int64) {
	if offset != int64(n/partitions) {
		log.Panicf("record %d was acknowledged at offset %d", n, offset)
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
