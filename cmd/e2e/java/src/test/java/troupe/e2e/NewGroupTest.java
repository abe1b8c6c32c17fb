package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Member;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;
import troupe.e2e.harness.Wait;

/** Where a group with no committed offset starts. */
@ExtendWith(SharedServer.class)
class NewGroupTest {
    @ParameterizedTest
    @ValueSource(strings = {"CONSUME_FROM_FIRST_OFFSET", "CONSUME_FROM_LAST_OFFSET", "CONSUME_FROM_TIMESTAMP"})
    void youngQueueIsReadFromItsStartWhateverTheGroupAsks(ConsumeFromWhere from, Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var backlog = numbered("order", 5);
        mq.fill(queue, backlog);

        join(mq, queue, from, System.currentTimeMillis() + 60_000).awaitExactly(backlog);
    }

    @Test
    @TroupeOnly("RocketMQ 5 asks the page cache whether a queue is young; only 4.9 goes by this setting")
    void oldQueueIsReadFromWhereTheGroupAsks() throws Exception {
        try (var server = Server.start(Map.of("accessMessageInMemoryMaxRatio", "0"));
                var mq = new Clients(server)) {
            var queue = queue(mq.newTopic(1), 0);
            mq.fill(queue, List.of("early"));
            long nextSecond = (System.currentTimeMillis() / 1000 + 1) * 1000; // the client counts whole seconds
            Wait.untilClockReads(nextSecond);
            mq.fill(queue, List.of("late"));
            var unknown = assertThrows(MQBrokerException.class, () -> mq.committed(unique("billing"), queue));
            assertEquals(ReplyCode.QUERY_NOT_FOUND, unknown.getResponseCode());

            var first = join(mq, queue, ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET, 0);
            var timed = join(mq, queue, ConsumeFromWhere.CONSUME_FROM_TIMESTAMP, nextSecond);
            var last = join(mq, queue, ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET, 0);
            eventually(() -> assertEquals(Set.of(0), last.queueIds(queue.getTopic())));
            mq.fill(queue, List.of("new"));

            first.awaitExactly(List.of("early", "late", "new"));
            timed.awaitExactly(List.of("late", "new"));
            last.awaitExactly(List.of("new"));
        }
    }

    private static Member join(Clients mq, MessageQueue queue, ConsumeFromWhere from, long timeMs) throws Exception {
        return mq.join(unique("billing"), consumer -> {
            consumer.setConsumeFromWhere(from);
            consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(timeMs));
            consumer.subscribe(queue.getTopic(), "*");
        });
    }
}
