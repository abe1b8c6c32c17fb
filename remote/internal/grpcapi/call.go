package grpcapi

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/hex"
	"strings"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/grpcport"
	"github.com/troupemq/troupe/remote/internal/relay"
)

// The headers that are read. Namespaces separate nothing, as on RocketMQ's proxy.
const (
	headerClientID      = "x-mq-client-id"
	headerLanguage      = "x-mq-language"
	headerClientVersion = "x-mq-client-version"
	headerDateTime      = "x-mq-date-time"
	headerAuthorization = "authorization"
)

// Headers names them for the port, which keeps no others.
var Headers = []string{headerClientID, headerLanguage, headerClientVersion, headerDateTime, headerAuthorization}

const maxClientIDBytes = 255

// call is one call in progress: who makes it, and the client that it belongs to.
type call struct {
	*Service
	caller relay.Caller
	client *client
}

// begin authenticates a call and finds its client. Unless it fails, the call needs end.
func (s *Service) begin(ctx context.Context) (call, *v2.Status) {
	origin := grpcport.OriginOf(ctx)
	id := origin.Header(headerClientID)
	if id == "" || len(id) > maxClientIDBytes {
		return call{}, failure(v2.Code_CLIENT_ID_REQUIRED, "the header %s needs 1 to %d bytes", headerClientID, maxClientIDBytes)
	}
	accessKey, proves := credentialsOf(origin)
	caller, refusal := s.relay.Authenticate(ctx, origin.Peer, accessKey, proves)
	if refusal != nil {
		return call{}, refused(refusal)
	}
	// A stranger is refused here, before it costs a session.
	if refusal := caller.Authenticated(); refusal != nil {
		return call{}, refused(refusal)
	}
	client, status := s.clients.enter(ctx, clientKey{id: id, account: caller.Account()})
	return call{Service: s, caller: caller, client: client}, status
}

func (c call) end() { c.clients.exit(c.client) }

// serve runs a call that has one reply, and returns the status for it.
func (s *Service) serve(ctx context.Context, handle func(call) *v2.Status) *v2.Status {
	c, status := s.begin(ctx)
	if status != nil {
		return status
	}
	defer c.end()
	return orOK(s.noted(ctx, handle(c)))
}

// ask sends a request to a broker, from the client's session and with the caller's rights.
func ask[Answer proto.Message](ctx context.Context, c call, broker string, request proto.Message) (Answer, *messages.Error) {
	return relay.Ask[Answer](ctx, c.client.session, c.caller, broker, request)
}

// mayPublish checks the right to send to a topic, for the calls that send nothing yet.
func (c call) mayPublish(topic string) *v2.Status {
	record := messages.AppendRecord(nil, &messages.Fields{Topic: topic})
	return refused(c.caller.Check(&messages.Send{Records: record, Batches: []uint32{1}}))
}

// mayConsume checks the right to read a topic as a group.
func (c call) mayConsume(group, topic string) *v2.Status {
	return refused(c.caller.Check(&messages.Pop{Group: group, Topic: topic}))
}

// credentialsOf returns the access key that a call names, and a test of whether it is signed with a secret.
// The signature covers the date's text alone. Its age cannot be checked: some clients write local time as UTC.
func credentialsOf(origin *grpcport.Origin) (accessKey string, proves func(secret string) bool) {
	authorization := origin.Header(headerAuthorization)
	if authorization == "" {
		return "", func(string) bool { return false }
	}
	accessKey, signature := parseAuthorization(authorization)
	return accessKey, func(secret string) bool {
		date := origin.Header(headerDateTime)
		mac := hmac.New(sha1.New, []byte(secret))
		mac.Write([]byte(date))
		return date != "" && hmac.Equal(mac.Sum(nil), signature)
	}
}

// parseAuthorization reads "MQv2-HMAC-SHA1 Credential=KEY, SignedHeaders=x-mq-date-time, Signature=HEX".
// The key may have commas and a slash, and some clients add "/region/service" to it. What is missing or malformed is returned empty.
func parseAuthorization(text string) (accessKey string, signature []byte) {
	_, rest, _ := strings.Cut(text, "Credential=")
	rest, signed, _ := strings.Cut(rest, "Signature=")
	rest, _, _ = strings.Cut(rest, "SignedHeaders=")
	accessKey = strings.TrimSuffix(strings.TrimSpace(rest), ",")
	if strings.Count(accessKey, "/") >= 2 {
		accessKey = accessKey[:strings.LastIndexByte(accessKey, '/')]
		accessKey = accessKey[:strings.LastIndexByte(accessKey, '/')]
	}
	signature, err := hex.DecodeString(strings.TrimSpace(signed))
	if err != nil {
		return accessKey, nil
	}
	return accessKey, signature
}
