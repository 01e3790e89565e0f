// Sends the same random sequences of requests to Apache Kafka and to corelog, and compares the replies.
// tests/kafka/differential starts both, and docs/testing.md has the method.
package main

import (
	_ "embed"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const steps = 40

//go:embed differences.txt
var differences string

// A sequence draws most of its requests from one theme, so that they build on each other.
var themes = [][]kmsg.Key{
	{kmsg.Produce, kmsg.Produce, kmsg.Produce, kmsg.Fetch, kmsg.ListOffsets, kmsg.DeleteRecords,
		kmsg.OffsetForLeaderEpoch, kmsg.DescribeProducers},
	{kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.Produce,
		kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn, kmsg.Fetch, kmsg.OffsetFetch,
		kmsg.DescribeTransactions, kmsg.ListTransactions},
	{kmsg.JoinGroup, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.OffsetCommit,
		kmsg.OffsetFetch, kmsg.OffsetDelete, kmsg.DescribeGroups, kmsg.ListGroups, kmsg.DeleteGroups},
	{kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe, kmsg.OffsetCommit,
		kmsg.OffsetFetch, kmsg.OffsetDelete, kmsg.ListGroups, kmsg.DeleteGroups},
	{kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.Metadata, kmsg.DescribeConfigs,
		kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs, kmsg.DescribeTopicPartitions},
	{kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs, kmsg.AlterClientQuotas, kmsg.DescribeClientQuotas,
		kmsg.AlterUserSCRAMCredentials, kmsg.DescribeUserSCRAMCredentials},
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

type comparison struct {
	kafka, corelog *side
	// What corelog advertises.
	versions map[kmsg.Key][]int16
	allowed  []*regexp.Regexp
	compared map[apiVersion]int
	met      map[string]int
	verbose  bool
}

func main() {
	first := flag.Uint64("first", 0, "the first seed")
	seeds := flag.Uint64("seeds", 100, "how many sequences to run")
	verbose := flag.Bool("verbose", false, "print every request and reply")
	kafka, corelog := flag.String("kafka", "", "its address"), flag.String("corelog", "", "its address")
	flag.Parse()
	c := comparison{
		kafka: &side{address: *kafka}, corelog: &side{address: *corelog}, verbose: *verbose,
		compared: map[apiVersion]int{}, met: map[string]int{},
	}
	c.versions = c.corelog.advertised()
	for line := range strings.Lines(differences) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			c.allowed = append(c.allowed, regexp.MustCompile("^(?:"+line+")$"))
		}
	}
	failures := map[string]int{}
	for seed := *first; seed < *first+*seeds; seed++ {
		// Both answer some changes before they take effect, so a difference has to last in a slower run.
		difference, messages := c.run(seed, 10*time.Millisecond)
		if difference != "" && failures[versionless(difference)] == 0 {
			difference, messages = c.run(seed, 100*time.Millisecond)
		}
		if kind := versionless(difference); kind != "" {
			if failures[kind]++; failures[kind] == 1 {
				fmt.Printf("seed %d: %s\n%s", seed, difference, messages)
			}
		}
	}
	c.report()
	if len(failures) > 0 {
		fmt.Println(len(failures), "differences are not in differences.txt")
		os.Exit(1)
	}
}

func versionless(difference string) string {
	return regexp.MustCompile(` v\d+ `).ReplaceAllString(difference, " ")
}

// Gives the first difference that is not allowed, with its request and replies.
func (c *comparison) run(seed uint64, settle time.Duration) (string, string) {
	random, prefix := rand.New(rand.NewPCG(seed, 0)), fmt.Sprintf("d%08x-", rand.Uint32())
	for _, s := range []*side{c.kafka, c.corelog} {
		s.begin(prefix)
		defer s.end()
	}
	theme, all := themes[seed%uint64(len(themes))], slices.Sorted(maps.Keys(c.versions))
	for range steps {
		key := oneOf(random, theme...)
		if random.IntN(4) == 0 {
			key = oneOf(random, all...)
		}
		api, draw := apiVersion{key, oneOf(random, c.versions[key]...)}, random.Uint64()
		request, expected, oddField := c.kafka.step(api, draw, settle)
		_, got, _ := c.corelog.step(api, draw, settle)
		c.compared[api]++
		title := fmt.Sprintf("%s v%d <%s>", key.Name(), api.version, oddField)
		messages := fmt.Sprintf("  request %s\n  kafka   %s\n  corelog %s\n", request, expected, got)
		if c.verbose {
			fmt.Printf("%s\n%s", title, messages)
		}
		for _, difference := range expected.differences(got) {
			difference = title + " " + difference
			index := slices.IndexFunc(c.allowed, func(it *regexp.Regexp) bool { return it.MatchString(difference) })
			if index < 0 {
				return difference, messages
			}
			c.met[c.allowed[index].String()]++
			if c.verbose {
				fmt.Println("  allowed", difference)
			}
		}
		// From here on the two may hold different things. Kafka adds a partition to a transaction before it checks acks.
		if changesState(key) && expected.successes() != got.successes() || key == kmsg.WriteTxnMarkers ||
			key == kmsg.Produce && api.version >= 12 && oddField == "Acks" {
			break
		}
		if changesState(key) {
			c.expireVacantGroups()
		}
	}
	return "", ""
}

// corelog may forget a group without members or offsets at once, and Kafka does at its next check for expiry.
// This stands in for that check.
func (c *comparison) expireVacantGroups() {
	for _, group := range c.kafka.emptyGroups() {
		if !slices.Contains(c.corelog.emptyGroups(), group) && !c.kafka.hasOffsets(group) {
			c.kafka.call(&kmsg.DeleteGroupsRequest{Groups: []string{group}}, 0)
		}
	}
}

func (c *comparison) report() {
	requests, versions := 0, 0
	for key, advertised := range c.versions {
		for _, version := range advertised {
			count := c.compared[apiVersion{key, version}]
			if requests, versions = requests+count, versions+1; count == 0 {
				fmt.Printf("not compared: %s v%d\n", key.Name(), version)
			}
		}
	}
	for _, pattern := range c.allowed {
		fmt.Printf("%6d allowed by %s\n", c.met[pattern.String()], pattern)
	}
	fmt.Printf("%d requests over %d of %d versions\n", requests, len(c.compared), versions)
}

func oneOf[T any](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
