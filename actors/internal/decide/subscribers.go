package decide

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
)

// maxReviewed bounds the records that one review adds to an entry.
const maxReviewed = 4096

// saveSubscribers merges records into the log's. Those past the limit are left out, and the answer is then BAD_REQUEST.
func (d *Decider) saveSubscribers(records []*messages.Subscriber) (overLimit *messages.Error) {
	for _, record := range slices.SortedFunc(slices.Values(records), knowngroups.Compare) {
		present := d.ledger.Subscriber(record.Group, record.Topic)
		if present == nil && d.ledger.SubscriberCount() >= knowngroups.MaxRecords {
			overLimit = messages.Errorf(messages.Error_BAD_REQUEST, "the broker knows %d pairs of a group and a topic, which is the limit", knowngroups.MaxRecords)
			continue
		}
		refusal := d.saveSubscriber(present, knowngroups.Merge(present, record))
		if refusal != nil {
			return refusal
		}
	}
	return overLimit
}

func (d *Decider) saveSubscriber(present, next *messages.Subscriber) *messages.Error {
	if proto.Equal(present, next) {
		return nil
	}
	if next.Known() && next.Placement == nil {
		next.Placement = d.place(next)
	}
	refusal := d.record(&messages.Change{Subscribers: &messages.SubscriberChanges{Put: []*messages.Subscriber{next}}})
	arrived := next.Active() && (!present.Active() || present.Life != next.Life)
	// A group that only commits has never had a retry topic, and needs none where it is already.
	onlyCommitsHere := next.Choice == messages.Subscriber_UNSTATED && d.broker.HasGroup(next.Group)
	if refusal == nil && arrived && !onlyCommitsHere {
		d.createGroupFor(next)
	}
	return refusal
}

// place notes where this broker's share of a subscriber's queues ends now.
func (d *Decider) place(record *messages.Subscriber) *messages.Subscriber_Placement {
	topic, share := d.ledger.Topic(record.Topic), record.ShareOf(d.settings.Name)
	if topic == nil || share == nil {
		return &messages.Subscriber_Placement{}
	}
	placement := &messages.Subscriber_Placement{Generation: topic.Config.Generation, YoungFrom: d.ledger.LogOffset() - d.broker.YoungBytes()}
	for id := range min(share.ReadQueues, topic.Config.StoredQueues) {
		placement.Ends = append(placement.Ends, topic.End(id))
	}
	return placement
}

// createForSubscribers creates the groups that are known on a new topic.
func (d *Decider) createForSubscribers(topic string) {
	for _, record := range slices.SortedFunc(d.ledger.Subscribers(topic), knowngroups.Compare) {
		if record.Active() {
			d.createGroupFor(record)
		}
	}
}

// createGroupFor creates what a group's first heartbeat would, if this broker has the topic: the group, and
// its retry topic, by whose route mqadmin finds a group's brokers. Neither is needed for
// the group to miss nothing, so a broker that is at its limits goes without.
func (d *Decider) createGroupFor(record *messages.Subscriber) {
	if d.ledger.Topic(record.Topic) == nil {
		return
	}
	group := d.ledger.Group(record.Group)
	if group == nil {
		group = messages.DefaultGroup(record.Group)
		if d.settings.MayCreateGroup(group.Name) {
			_ = d.putGroup(group) // if it is refused, the first heartbeat makes the group
		}
	}
	if group.RetryQueues > 0 {
		_, _ = d.ensureTopic(catalog.NewTopic(messages.RetryTopic(group.Name), group.RetryQueues, catalog.ReadWrite))
	}
}

// endSubscribers is what the deletion of a group does to its records, or nil if it has none.
func (d *Decider) endSubscribers(msg *messages.DeleteGroup) *messages.SubscriberChanges {
	var ended []*messages.Subscriber
	for record := range d.ledger.AllSubscribers() {
		switch {
		case record.Group != msg.Name:
		case msg.WithOffsets && record.Known():
			ended = append(ended, knowngroups.Deleted(record, max(d.advanceTime().UnixMilli(), 1)))
		case record.Active():
			paused := proto.CloneOf(record)
			paused.Pauses++
			ended = append(ended, paused)
		}
	}
	if len(ended) == 0 {
		return nil
	}
	slices.SortFunc(ended, knowngroups.Compare)
	return &messages.SubscriberChanges{Put: ended}
}

// reviewSubscribers removes the records of old deletions, and makes each group known on the topics
// where it has offsets: those from an import, from format 1, or of a group deleted only on another
// broker. Nothing tells which queues such a group has seen, so all are new that have no offset.
func (d *Decider) reviewSubscribers() *messages.Error {
	var expired, missing []*messages.Subscriber
	now := d.broker.Now()
	for record := range d.ledger.AllSubscribers() {
		if knowngroups.Expired(record, now) {
			expired = append(expired, &messages.Subscriber{Group: record.Group, Topic: record.Topic})
		}
	}
	slices.SortFunc(expired, knowngroups.Compare)
	for page := range slices.Chunk(expired, knowngroups.PageRecords) {
		refusal := d.record(&messages.Change{Subscribers: &messages.SubscriberChanges{Removed: page}})
		if refusal != nil {
			return refusal
		}
	}
	for group, topic := range d.ledger.CommittedTopics() {
		record := d.subscriberByOffsets(group, topic)
		if record != nil {
			missing = append(missing, record)
		}
		if len(missing) == maxReviewed {
			_ = d.saveSubscribers(missing) // the review is asked for again either way
			return messages.Errorf(messages.Error_UNAVAILABLE, "more groups are still to be reviewed")
		}
	}
	return d.saveSubscribers(missing)
}

// subscriberByOffsets is the record that a group's offsets on a topic call for, or nil if none is lacking.
func (d *Decider) subscriberByOffsets(group, topic string) *messages.Subscriber {
	present, exists := d.ledger.Subscriber(group, topic), d.ledger.Group(group) != nil
	switch {
	case !(knowngroups.Key{Group: group, Topic: topic}).Tracked() || present.Active() || present.Known() && !exists:
		return nil
	case present.Known():
		resumed := knowngroups.Portable(present)
		resumed.Pauses++
		return resumed
	}
	record := &messages.Subscriber{Group: group, Topic: topic, Life: present.GetLife() + 1, Choice: messages.Subscriber_UNSTATED}
	if !exists {
		record.Pauses = 1
	}
	return record
}
