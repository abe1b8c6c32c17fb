package clusteradmin

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// An offset id has a place in a log, and the address that a broker had when it gave the id out.
// That address is never dialled. It stands for each group that has ever had it, which may be several.

// findByID reads the message that an offset id names, and looks any other id up as a unique id.
// BROKER_NAME:OFFSET_ID names the group itself. The topic may be empty.
func (j *job) findByID(topic, id string) ([]storedMessage, error) {
	id = strings.TrimSpace(id)
	if id == "" {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the id is empty")
	}
	colon := strings.LastIndexByte(id, ':')
	host, logOffset, err := messages.ParseOffsetID(id[colon+1:])
	if b := j.namedInID(id[:max(colon, 0)]); b != nil && err == nil {
		return j.messageAt(b, logOffset), nil
	}
	if err == nil && colon < 0 {
		if found, err := j.findByOffsetID(topic, id, host, logOffset); len(found) > 0 || err != nil {
			return found, err
		}
	}
	// A unique id may look like an offset id, and retries and dead letters keep the offset id of an original that has expired.
	return j.search(&messages.SearchMessages{Topic: topic, Id: id})
}

// namedInID returns the broker with a name, in any case unless one has exactly that. It gives nil if there is none.
func (j *job) namedInID(name string) *broker {
	i := slices.IndexFunc(j.brokers, func(b *broker) bool { return messages.SameID(name, b.name) })
	if i < 0 {
		return nil
	}
	return cmp.Or(j.named(name), j.brokers[i])
}

func (j *job) findByOffsetID(topic, id string, host netip.AddrPort, logOffset int64) ([]storedMessage, error) {
	holders := without(j.brokers, func(b *broker) bool { return !slices.Contains(b.group.IdHosts, host.String()) })
	found := slices.Concat(each(j, holders, func(b *broker) []storedMessage { return j.messageAt(b, logOffset) })...)
	if inTopic := without(found, func(m storedMessage) bool { return !m.belongsTo(topic) }); len(inTopic) > 0 {
		found = inTopic
	}
	candidates := collect.Map(found, func(m storedMessage) string { return m.broker.name })
	empty := without(holders, func(b *broker) bool { return slices.Contains(candidates, b.name) })
	candidates = append(candidates, j.silentHolders(empty, host.String())...)
	if len(found) > 0 && len(candidates) > 1 {
		return nil, messages.Errorf(messages.Error_BAD_REQUEST, "the brokers %s have each had the address %v, and the id may be a message of any of them; name one as %s:%s",
			strings.Join(candidates, " and "), host, candidates[0], id)
	}
	return found, nil
}

func (j *job) messageAt(b *broker, logOffset int64) []storedMessage {
	return j.searchOn(b, &messages.SearchMessages{LogOffset: &logOffset}, previewBytes).messages
}

// silentHolders names the groups that have had an address, and cannot say what they have.
func (j *job) silentHolders(holders []*broker, host string) (names []string) {
	for _, b := range holders {
		if j.failed(b) {
			names = append(names, b.name)
		}
	}
	for _, gone := range j.gone {
		if slices.Contains(gone.IdHosts, host) {
			names = append(names, gone.Node.Name)
		}
	}
	return names
}

// belongsTo reports whether a message is in a topic, or is a retry or a dead letter from it.
func (m storedMessage) belongsTo(topic string) bool {
	return topic != "" && (text(m.Topic()) == topic || m.property(messages.PropertyRetryTopic) == topic)
}

// ids lists what a message's retries may be found by. One with no id of its own goes by its offset
// id, under the address of whichever member made the retry.
func (m storedMessage) ids() []string {
	ids := []string{m.id()}
	if m.id() != m.offsetID() || m.property(messages.PropertyUniqueID) != "" {
		return ids
	}
	for _, text := range m.broker.group.IdHosts {
		if host, err := netip.ParseAddrPort(text); err == nil && host != m.StoreHost() {
			ids = append(ids, string(messages.AppendOffsetID(nil, host, m.LogOffset())))
		}
	}
	return ids
}
