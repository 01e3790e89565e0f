// franz-go's side of the logins that tests/broker/security/clients.rs describes.

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func runLogins(authority string, logins []string) {
	for _, login := range logins {
		fields := strings.Split(login, ",")
		server, topic, mechanism, secret := fields[0], fields[1], fields[2], fields[3]
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(authority)))
		options := []kgo.Opt{
			kgo.SeedBrokers(server), kgo.DialTLSConfig(config), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		}
		if mechanism == "SSL" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(secret, secret))}
		} else {
			options = append(options, kgo.SASL(saslMechanism(mechanism, secret)))
		}
		writeAndRead(must(kgo.NewClient(options...)), topic)
	}
}

func saslMechanism(name, secret string) sasl.Mechanism {
	switch name {
	case "PLAIN":
		return plain.Auth{User: "alice", Pass: secret}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: "alice", Pass: secret}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return scram.Auth{User: "alice", Pass: secret}.AsSha512Mechanism()
	}
	return oauth.Auth{Token: string(must(os.ReadFile(secret)))}.AsMechanism()
}

func writeAndRead(client *kgo.Client, topic string) {
	defer client.Close()
	ctx := context.Background()
	if errors.Is(client.Ping(ctx), kerr.SaslAuthenticationFailed) {
		fmt.Println(topic, "refused")
		return
	}
	for partition := range int32(2) {
		check(client.ProduceSync(ctx, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("v")}).FirstErr())
	}
	client.AddConsumeTopics(topic)
	for seen := 0; seen < 2; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Println(topic, record.Partition, string(record.Value))
			seen++
		}
	}
}
