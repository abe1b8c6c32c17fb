package translate

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/rocketjson"
	"github.com/troupemq/troupe/remote/internal/wire"
)

// runtimeReply writes KVTable. It has no keys for what Troupe lacks, such as thread pools.
func runtimeReply(_ *Call, figures *messages.Runtime) Reply {
	uptime := time.Duration(max(figures.NowMs-figures.StartedMs, 0)) * time.Millisecond
	stored, pulledRates := figures.Stored.GetTraffic().GetSinceStart(), rates(figures.Pulled.GetTraffic())
	texts := map[string]string{
		"brokerActive":      "true",
		"brokerVersionDesc": wire.VersionName,
		"runtime": fmt.Sprintf("[ %d days, %d hours, %d minutes, %d seconds ]",
			uptime/(24*time.Hour), uptime/time.Hour%24, uptime/time.Minute%60, uptime/time.Second%60),
		"putTps":            rates(figures.Stored.GetTraffic()),
		"getTransferedTps":  pulledRates, // 4.9
		"getTransferredTps": pulledRates,
		// RocketMQ counts pulls here, not messages. The dashboard fails without the key.
		"getTotalTps":              pulledRates,
		"putMessageAverageSize":    decimal(float64(stored.GetBytes())/float64(max(stored.GetMessages(), 1)), 1),
		"remainHowManyDataToFlush": byteCount(max(figures.LogEnd-figures.LogSynced, 0)),
	}
	numbers := map[string]int64{
		"brokerVersion":        wire.Version,
		"bootTimestamp":        figures.StartedMs,
		"putMessageTimesTotal": stored.GetMessages(),
		"putMessageSizeTotal":  stored.GetBytes(),
		"commitLogMinOffset":   figures.LogStart,
		"commitLogMaxOffset":   figures.LogEnd,
	}
	for prefix, totals := range map[string]*messages.Runtime_Totals{"msgPutTotal": figures.Stored, "msgGetTotal": figures.Pulled} {
		now := totals.GetTraffic().GetSinceStart().GetMessages()
		numbers[prefix+"TodayNow"] = now
		numbers[prefix+"TodayMorning"] = now - totals.GetToday()
		numbers[prefix+"YesterdayMorning"] = now - totals.GetToday() - totals.GetYesterday()
	}
	if figures.FirstTimeMs > 0 {
		numbers["earliestMessageTimeStamp"] = figures.FirstTimeMs
	}
	if figures.TimersPending != nil {
		numbers["timerCongestNum"], numbers["timerReadBehind"] = *figures.TimersPending, figures.TimersOverdueMs/1000
		numbers["timerOffsetBehind"] = 0 // a delayed message is a timer as soon as it is stored
	}
	if figures.DiskBytes > 0 {
		texts["commitLogDiskRatio"] = decimal(1-float64(figures.DiskFreeBytes)/float64(figures.DiskBytes), 4)
		texts["commitLogDirCapacity"] = fmt.Sprintf("Total : %s, Free : %s.", byteCount(figures.DiskBytes), byteCount(figures.DiskFreeBytes))
	}
	for key, n := range numbers {
		texts[key] = strconv.FormatInt(n, 10)
	}
	return withJSON(object{"table": texts})
}

func decimal(value float64, places int) string { return strconv.FormatFloat(value, 'f', places, 64) }

func rates(t *messages.Traffic) string {
	return fmt.Sprintf("%.2f %.2f %.2f", t.GetTenSeconds().GetRate(), t.GetMinute().GetRate(), t.GetTenMinutes().GetRate())
}

// byteCount has the form that tools parse (MixAll.humanReadableByteCount).
func byteCount(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	size, units := float64(bytes)/1024, "KMGTPE"
	for ; size >= 1024; size /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", size, units[0])
}

func getTraffic(r *Request) *messages.GetTraffic {
	switch name, key := r.text("statsName"), r.text("statsKey"); name {
	case "TOPIC_PUT_NUMS":
		return &messages.GetTraffic{Topic: key}
	case "GROUP_GET_NUMS":
		topic, group, _ := strings.Cut(key, "@")
		if group == "" {
			r.failField("statsKey", []byte(key), "topic@group")
		}
		return &messages.GetTraffic{Topic: topic, Group: group}
	default:
		r.fail(messages.Error_NOT_SUPPORTED, "the statistic %.60q is not supported; TOPIC_PUT_NUMS and GROUP_GET_NUMS are", name)
		return nil
	}
}

// trafficReply writes BrokerStatsData.
func trafficReply(_ *Call, t *messages.Traffic) Reply {
	item := func(span *messages.Traffic_Span) object {
		return object{"sum": span.GetMessages(), "tps": span.GetRate()}
	}
	return withJSON(object{"statsDay": item(t.Day), "statsHour": item(t.Hour), "statsMinute": item(t.Minute)})
}

func settingsReply(_ *Call, settings *messages.Settings) Reply {
	version := withJSON(rocketjson.VersionOf(settings.Version)).Body
	return Reply{fields: []field{text("version", string(version))}, Body: []byte(settings.Properties)}
}

func updateSettings(r *Request) *messages.UpdateSettings {
	return &messages.UpdateSettings{Properties: r.asText("body", r.Body)}
}
