package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.tagged;

import java.util.List;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

/** "Aa" and "BB" have the same hash code, which is all that a consume queue keeps of a tag. */
@ExtendWith(SharedServer.class)
@SuppressWarnings("deprecation") // DefaultMQPullConsumer
class TagTest {
    private static final List<String> TAGS = List.of("Aa", "BB", "paid", "Aa", "BB", "shipped");

    @ParameterizedTest
    @CsvSource({
        "Aa, Aa0 Aa3",
        "BB, BB1 BB4",
        "BB || shipped, BB1 BB4 shipped5",
        "paid||Aa||unused, Aa0 paid2 Aa3",
        "*, Aa0 BB1 paid2 Aa3 BB4 shipped5 untagged"
    })
    void pullReturnsExactlyTheMatchingMessages(String expression, String expected, Clients mq) throws Exception {
        var result = mq.reader().pull(taggedQueue(mq), expression, 0, 32);

        assertEquals(List.of(expected.split(" ")), bodies(result.getMsgFoundList()));
        assertEquals(7, result.getNextBeginOffset());
    }

    @Test
    void pullThatMatchesNothingMovesOn(Clients mq) throws Exception {
        var result = mq.reader().pull(taggedQueue(mq), "refunded", 0, 32);

        assertEquals(PullStatus.NO_MATCHED_MSG, result.getPullStatus());
        assertEquals(7, result.getNextBeginOffset());
    }

    @Test
    void pushConsumerGetsOnlyItsTags(Clients mq) throws Exception {
        var queue = taggedQueue(mq);
        String group = unique("billing");

        var member = mq.join(group, queue.getTopic(), "BB || paid");

        member.awaitExactly(List.of("BB1", "paid2", "BB4"));
    }

    @Test
    @TroupeOnly("RocketMQ sends whatever has the same hash, and leaves it to the client to drop")
    void brokerItselfTellsCollidingTagsApart(Clients mq) throws Exception {
        var result = mq.reader().pull(taggedQueue(mq), "BB", 0, 1);

        assertEquals(List.of("BB1"), bodies(result.getMsgFoundList()));
    }

    /** A queue of seven messages: one for each of TAGS, named by tag and offset, then one with no tag. */
    private static MessageQueue taggedQueue(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        for (int i = 0; i < TAGS.size(); i++) {
            mq.producer().send(tagged(queue.getTopic(), TAGS.get(i), TAGS.get(i) + i), queue);
        }
        mq.fill(queue, List.of("untagged"));
        return queue;
    }
}
