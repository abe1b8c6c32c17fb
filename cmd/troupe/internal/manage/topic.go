// Package manage has the commands for what a cluster holds: topic, group, message, dlq, timer and tx.
package manage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/when"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

func TopicCommand() *cobra.Command {
	return cli.ParentWithExamples("topic", "List, create, show, change and delete topics",
		topicListCommand(), topicCreateCommand(), topicShowCommand(), topicUpdateCommand(), topicDeleteCommand())
}

type topicRow struct {
	Topic       string   `json:"topic"`
	Brokers     []string `json:"brokers"`
	ReadQueues  int32    `json:"readQueues"`
	WriteQueues int32    `json:"writeQueues"`
	Messages    int64    `json:"messages"`
	InRate      float64  `json:"inRate"`
	// RetentionMS is 0 if it is the broker's.
	RetentionMS  int64     `json:"retentionMs"`
	LastStoredAt time.Time `json:"lastStoredAt,omitzero"`
	// Permission is what clients may do on some broker.
	Permission string `json:"permission"`
	// AtLeast: some broker is missing, so the queues, the messages and the rate are lower bounds.
	AtLeast bool `json:"atLeast,omitempty"`
	// RateUnknown: some broker has just started or taken over, so InRate says little.
	RateUnknown bool `json:"rateUnknown,omitempty"`
}

func topicRowOf(t *messages.TopicList_Row, missing []string) topicRow {
	permission := display.OnlyIf(t.Perm != nil, permissions[t.GetPerm()]) // a name server of release 1 does not say
	return topicRow{t.Name, t.Brokers, t.ReadQueues, t.WriteQueues, t.Messages, display.RoundRate(t.InRate), t.RetentionMs, display.FromUnixMS(t.LastTimeMs), permission, len(missing) > 0, t.RateUnknown}
}

func (t topicRow) rate() string { return rateCell(t.InRate, t.RateUnknown, t.AtLeast) }

// total is the text for a figure that adds up all brokers.
func (t topicRow) total(figure any) string {
	return display.Bound{AtLeast: t.AtLeast}.Mark(fmt.Sprint(figure))
}

func queueCounts(read, write int32) string {
	return display.Either(read == write, fmt.Sprint(read), fmt.Sprintf("%d read, %d write", read, write))
}

func topicListCommand() *cobra.Command {
	request := &messages.ListTopics{}
	cmd := cli.WithClusterAdmin(&cobra.Command{
		Use:   "list [TEXT]",
		Short: "List the topics, or those with TEXT in their names",
		Long: `List the topics, or those with TEXT in their names. Figures are for all brokers together.
A dash under RETENTION means the broker's. PERMISSION is what clients may do on some broker.`,
		Example: `  troupe topic list
  troupe topic list order --json`,
	}, 0, 1, cli.JSONRowsUsage, func(run *cli.Run, args []string) error {
		request.Page = &messages.Page{Search: strings.Join(args, "")}
		list, err := cli.Ask[*messages.TopicList](run, request)
		if err != nil {
			return err
		}
		return cli.Listing[topicRow]{
			Header: "TOPIC,QUEUES,MESSAGES,IN/S,LAST MESSAGE,RETENTION,BROKERS,PERMISSION",
			Rows:   collect.Map(list.Topics, func(t *messages.TopicList_Row) topicRow { return topicRowOf(t, list.Missing) }),
			Cells: func(t topicRow) []any {
				return []any{t.Topic, t.total(queueCounts(t.ReadQueues, t.WriteQueues)), t.total(t.Messages), t.rate(), display.FromNow(t.LastStoredAt),
					display.OnlyIf(t.RetentionMS > 0, display.ShortDuration(t.RetentionMS)), strings.Join(t.Brokers, ","), t.Permission}
			},
			IfEmpty: "there are no topics" + display.OnlyIf(len(args) > 0, " with that in their names"),
			Missing: list.Missing,
		}.Print(run)
	})
	cmd.Flags().BoolVarP(&request.WithSystem, "all", "a", false, "also the system, retry and dead-letter topics")
	return cmd
}

// permissions are the words for a topic's read and write bits.
var permissions = map[int32]string{messages.PermRead | messages.PermWrite: "read-write", messages.PermRead: "read", messages.PermWrite: "write", 0: "none"}

type topicJSON struct {
	topicRow
	Settings []topicSettingsRow `json:"settings"`
	Queues   []topicQueueRow    `json:"queues"`
	Groups   []groupRow         `json:"groups"`
	// Awaited are the brokers that were away when it was created, and have yet to take it.
	Awaited []string `json:"awaited,omitempty"`
}

// restrictions are the words for why a broker allows less than a topic does.
var restrictions = map[messages.TopicDetail_Restriction]string{
	messages.TopicDetail_BROKER_PERMISSION: "brokerPermission",
	messages.TopicDetail_DRAINING:          "draining",
	messages.TopicDetail_WIPED:             "write permission wiped",
	messages.TopicDetail_NO_MASTER:         "no master",
}

type topicSettingsRow struct {
	Broker      string `json:"broker"`
	ReadQueues  int32  `json:"readQueues"`
	WriteQueues int32  `json:"writeQueues"`
	// Permission is the one in effect. If the broker allows less than the topic, Restriction says why, and OwnPermission is the topic's.
	Permission    string `json:"permission"`
	Restriction   string `json:"restriction,omitempty"`
	OwnPermission string `json:"ownPermission,omitempty"`
	// RetentionMS is the one in force, whether the topic's or the broker's.
	RetentionMS int64 `json:"retentionMs"`
	own         bool
	// DedupWindowMS is 0 without the attribute dedup.window.
	DedupWindowMS int64 `json:"dedupWindowMs,omitempty"`
}

func topicSettingsOf(share *messages.TopicDetail_Share) topicSettingsRow {
	row := topicSettingsRow{Broker: share.State.BrokerName, ReadQueues: share.Config.ReadQueues, WriteQueues: share.Config.WriteQueues,
		Permission: permissions[share.Config.Perm&(messages.PermRead|messages.PermWrite)], RetentionMS: share.BrokerRetentionMs, DedupWindowMS: share.Config.DedupWindow().Milliseconds()}
	if share.Restriction != messages.TopicDetail_NONE {
		row.Permission, row.Restriction, row.OwnPermission = permissions[share.Perm], restrictions[share.Restriction], row.Permission
	}
	if own := share.Config.Retention().Milliseconds(); own > 0 && (row.RetentionMS == 0 || own <= row.RetentionMS) {
		row.RetentionMS, row.own = own, true
	}
	return row
}

type topicQueueRow struct {
	Broker        string    `json:"broker"`
	Queue         int       `json:"queue"`
	Messages      int64     `json:"messages"`
	MinOffset     int64     `json:"minOffset"`
	MaxOffset     int64     `json:"maxOffset"`
	FirstStoredAt time.Time `json:"firstStoredAt,omitzero"`
	LastStoredAt  time.Time `json:"lastStoredAt,omitzero"`
}

func topicShowCommand() *cobra.Command {
	return cli.WithClusterAdmin(&cobra.Command{
		Use:               "show TOPIC",
		Short:             "Show a topic's settings, its queues and the groups that read it",
		Example:           `  troupe topic show orders`,
		ValidArgsFunction: cli.FirstArgument(cli.TopicNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		detail, err := cli.Ask[*messages.TopicDetail](run, &messages.ShowTopic{Name: args[0]})
		if err != nil {
			return err
		}
		t := topicJSON{topicRowOf(detail.Summary, detail.Missing), collect.Map(detail.Brokers, topicSettingsOf), []topicQueueRow{}, groupRowsOf(detail.Groups, detail.Missing), detail.Awaited}
		for _, share := range detail.Brokers {
			for id, queue := range share.State.Queues {
				t.Queues = append(t.Queues, topicQueueRow{share.State.BrokerName, id, queue.Messages(), queue.MinOffset, queue.MaxOffset, display.FromUnixMS(queue.FirstTimeMs), display.FromUnixMS(queue.LastTimeMs)})
			}
		}
		return cmp.Or(run.Present(t, t.write), cli.RequireComplete(detail.Missing))
	})
}

func (t topicJSON) write(r *display.Report) {
	var dedupWindowMS int64
	for _, s := range t.Settings {
		dedupWindowMS = max(dedupWindowMS, s.DedupWindowMS)
	}
	r.Facts("Topic", t.Topic, "Messages", t.total(t.Messages), "Coming in", t.rate()+" a second", "Last message", display.FromNow(t.LastStoredAt),
		"Read by", display.OnlyIf(len(t.Groups) == 0 && !t.AtLeast, "no group"), "Yet to reach", strings.Join(t.Awaited, ", "),
		"Dedup window", display.OnlyIf(dedupWindowMS > 0, display.ShortDuration(dedupWindowMS)))
	display.Tabulate(r, "BROKER,QUEUES,PERMISSION,RETENTION", t.Settings, func(s topicSettingsRow) []any {
		return []any{s.Broker, queueCounts(s.ReadQueues, s.WriteQueues), s.Permission + display.OnlyIf(s.Restriction != "", " ("+s.Restriction+")"),
			display.OnlyIf(s.RetentionMS > 0, display.ShortDuration(s.RetentionMS)+display.OnlyIf(!s.own, " (the broker's)"))}
	})
	display.Tabulate(r, "GROUP,MEMBERS,LAG,BEHIND,OUT/S", t.Groups, func(g groupRow) []any {
		return []any{g.Group, g.Members, g.lag(), g.behind(), g.rate()}
	})
	display.Tabulate(r, "BROKER,QUEUE,MESSAGES,START,END,OLDEST,NEWEST", t.Queues, func(q topicQueueRow) []any {
		return []any{q.Broker, q.Queue, q.Messages, q.MinOffset, q.MaxOffset, display.LocalTime(q.FirstStoredAt), display.LocalTime(q.LastStoredAt)}
	})
}

// topicFlags are those of create and update.
type topicFlags struct {
	queues, readQueues, writeQueues        int32
	permission, retention, broker, cluster string
	dedupWindow                            string
}

func (f *topicFlags) add(cmd *cobra.Command, queuesDefault string) *cobra.Command {
	flags := cmd.Flags()
	flags.Int32VarP(&f.queues, "queues", "q", 0, "the `number` of queues on each broker"+queuesDefault)
	flags.Int32Var(&f.readQueues, "read-queues", 0, "the `number` that consumers read, if it differs")
	flags.Int32Var(&f.writeQueues, "write-queues", 0, "the `number` that producers write, if it differs")
	flags.StringVar(&f.permission, "permission", "", "the `access` that clients have: read-write, read, write or none")
	flags.StringVar(&f.retention, "retention", "", "the `duration` for which messages are kept, such as 90m, 12h or 2d, or \"broker\" for the broker's, which is the most")
	flags.StringVar(&f.dedupWindow, "dedup-window", "", "the `duration`, up to 10m, in which any client's message with the same id and body is stored once, or \"off\"")
	flags.StringVar(&f.broker, "broker", "", "only on the broker of this `name`")
	flags.StringVar(&f.cluster, "cluster", "", "only on the brokers of the cluster of this `name`")
	cli.CompleteWords(cmd, "permission", "read-write", "read", "write", "none")
	cli.CompleteWords(cmd, "retention", "broker")
	cli.CompleteWords(cmd, "dedup-window", "off")
	cli.CompleteNames(cmd, "broker", cli.BrokerNames)
	return cmd
}

func (f *topicFlags) request(cmd *cobra.Command, name string) (*messages.SaveTopic, error) {
	request, given := &messages.SaveTopic{Name: name, Cluster: f.cluster, BrokerName: f.broker}, cmd.Flags().Changed
	if given("queues") {
		if f.queues < 1 {
			return nil, fmt.Errorf("--queues is %d, and must be at least 1", f.queues)
		}
		request.ReadQueues, request.WriteQueues = &f.queues, &f.queues
	}
	if given("read-queues") {
		request.ReadQueues = &f.readQueues
	}
	if given("write-queues") {
		request.WriteQueues = &f.writeQueues
	}
	for bits, word := range permissions {
		if word == f.permission {
			request.Perm = &bits
		}
	}
	if given("permission") && request.Perm == nil {
		return nil, fmt.Errorf("--permission takes read-write, read, write or none, and not %.60q", f.permission)
	}
	switch _, valid := messages.ParseDedupWindow(f.dedupWindow); {
	case valid:
		request.DedupWindow = &f.dedupWindow
	case f.dedupWindow == "off":
		request.DedupWindow = new("")
	case given("dedup-window"):
		return nil, fmt.Errorf(`--dedup-window takes 1s to %.0fm, such as 30s or 2m, or "off", and not %.60q`, messages.MaxDedupWindow.Minutes(), f.dedupWindow)
	}
	if given("retention") {
		request.RetentionMs = new(int64)
		if f.retention == "broker" {
			return request, nil
		}
		now := time.Now()
		start, err := when.Parse("-"+f.retention, now)
		*request.RetentionMs = now.Sub(start).Milliseconds()
		if err != nil || *request.RetentionMs < 1000 {
			return nil, fmt.Errorf(`--retention takes a second or more, such as 90m, 12h or 2d, or "broker", and not %.60q`, f.retention)
		}
	}
	return request, nil
}

func topicCreateCommand() *cobra.Command {
	var flags topicFlags
	return flags.add(cli.WithClusterAdmin(&cobra.Command{
		Use:   "create TOPIC",
		Short: "Create a topic on every broker",
		Long: `Create a topic on every broker. A broker that is down takes it when it returns.

A topic that only some brokers have spreads to the others, with its settings, which is
how a topic gets onto a new broker.`,
		Example: `  troupe topic create orders
  troupe topic create clicks --queues 16 --retention 6h`,
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		request, err := flags.request(run.Cmd, args[0])
		if err != nil {
			return err
		}
		request.Create = true
		saved, err := cli.Ask[*messages.Saved](run, request)
		if err != nil {
			return err
		}
		later := display.OnlyIf(len(saved.Awaited) > 0, " Those that are away take it when they return: "+strings.Join(saved.Awaited, ", ")+".")
		return run.Conclude(createdJSON{cli.ChangeJSON{Topic: args[0], Brokers: saved.Brokers}, saved.Awaited},
			"Created topic %s on %s.%s", args[0], strings.Join(saved.Brokers, ", "), later)
	}), " (default 8)")
}

type createdJSON struct {
	cli.ChangeJSON
	// Awaited are the brokers that are away, and take the topic when they return.
	Awaited []string `json:"awaited,omitempty"`
}

func topicUpdateCommand() *cobra.Command {
	var flags topicFlags
	return cli.AddYesFlag(flags.add(cli.WithClusterAdmin(&cobra.Command{
		Use:   "update TOPIC",
		Short: "Change a topic's queues, permission, retention or deduplication",
		Long: `Change a topic's queues, permission, retention or deduplication. What is not given stays as it is.
While a broker is down, nothing is changed unless --broker names one that is up.

It asks first if the change hides messages, as fewer queues or a shorter retention can. To
retire queues, lower --write-queues, wait until every group has read them, then lower --queues.
A shorter retention frees no disk space: that comes back after the broker's fileReservedTime.`,
		Example: `  troupe topic update orders --queues 16
  troupe topic update clicks --retention 90m --yes
  troupe topic update orders --permission read --broker broker-b`,
		ValidArgsFunction: cli.FirstArgument(cli.TopicNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		request, err := flags.request(run.Cmd, args[0])
		if err != nil {
			return err
		}
		if request.ReadQueues == nil && request.WriteQueues == nil && request.Perm == nil && request.RetentionMs == nil && request.DedupWindow == nil {
			return errors.New("nothing is to change; give --queues, --permission, --retention or --dedup-window")
		}
		detail, err := cli.Ask[*messages.TopicDetail](run, &messages.ShowTopic{Name: args[0]})
		if err != nil {
			return err
		}
		if effects := hiddenBy(run, request, detail); len(effects) > 0 {
			if err := run.Confirm(nil, effects...); err != nil { // the name server leaves out no broker
				return err
			}
		}
		return run.Save(request, cli.ChangeJSON{Topic: args[0]}, "Updated topic "+args[0])
	}), ""))
}

// hiddenBy says which messages a change would keep from consumers.
func hiddenBy(run *cli.Run, request *messages.SaveTopic, detail *messages.TopicDetail) (effects []string) {
	for _, share := range detail.Brokers {
		present, queues := topicSettingsOf(share), share.State.Queues
		affected := slices.ContainsFunc(run.Admin.Brokers, func(b *messages.BrokerGroup) bool {
			return b.Name == present.Broker && cmp.Or(request.BrokerName, b.Name) == b.Name && cmp.Or(request.Cluster, b.Cluster) == b.Cluster
		})
		if !affected {
			continue
		}
		if read := request.GetReadQueues(); request.ReadQueues != nil && read >= 0 && read < present.ReadQueues {
			var hidden int64
			for _, queue := range queues[min(int(read), len(queues)):min(int(present.ReadQueues), len(queues))] {
				hidden += queue.Messages()
			}
			effects = append(effects, fmt.Sprintf("On %s, consumers stop reading %s, with %s.", present.Broker, display.Plural(present.ReadQueues-read, "queue"), display.Plural(hidden, "message")))
		}
		if ms := request.GetRetentionMs(); ms > 0 && (ms < present.RetentionMS || present.RetentionMS == 0) {
			effects = append(effects, fmt.Sprintf("On %s, messages older than %s expire at once, whether they have been read or not.", present.Broker, display.ShortDuration(ms)))
		}
	}
	return effects
}

func topicDeleteCommand() *cobra.Command {
	return cli.AddYesFlag(cli.WithClusterAdmin(&cobra.Command{
		Use:   "delete TOPIC",
		Short: "Delete a topic with its messages, on every broker",
		Long: `Delete a topic with its messages and the groups' offsets on it, on every broker.
It is refused while a broker is down, which would bring the topic back.

The disk space comes back only after the broker's fileReservedTime. If autoCreateTopicEnable
is on, a producer that goes on sending creates the topic again.`,
		Example: `  troupe topic delete orders
  troupe topic delete orders --yes`,
		ValidArgsFunction: cli.FirstArgument(cli.TopicNames),
	}, 1, 1, cli.JSONObjectUsage, func(run *cli.Run, args []string) error {
		detail, err := cli.Ask[*messages.TopicDetail](run, &messages.ShowTopic{Name: args[0]})
		if err != nil {
			return err
		}
		t := detail.Summary
		kept := display.Bound{AtLeast: len(detail.Missing) > 0}.Mark(display.Plural(t.Messages, "message"))
		effects := []string{fmt.Sprintf("This deletes topic %s with its %s, on %s.", t.Name, kept, strings.Join(t.Brokers, ", "))}
		for _, g := range detail.Groups {
			effects = append(effects, fmt.Sprintf("Group %s reads it, with %s and %s unread.", g.Name, display.Plural(g.Members, "member"), groupRowOf(g, detail.Missing).unread()))
		}
		if err := run.Confirm(nil, effects...); err != nil { // the name server leaves out no broker
			return err
		}
		return run.Save(&messages.DropTopic{Name: t.Name}, cli.ChangeJSON{Topic: t.Name}, "Deleted topic "+t.Name)
	}))
}
