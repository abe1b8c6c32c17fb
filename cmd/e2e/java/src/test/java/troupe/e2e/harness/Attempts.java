package troupe.e2e.harness;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** What a listener that may fail was given, in order. */
public final class Attempts {
    /** The count and the time are taken on arrival, since an orderly consumer changes the message afterwards. */
    public record Attempt(MessageExt message, int reconsumeTimes, long atMs) {}

    private final List<Attempt> attempts = new CopyOnWriteArrayList<>();
    private final Predicate<MessageExt> fails;

    public Attempts(Predicate<MessageExt> fails) {
        this.fails = fails;
    }

    public void listenConcurrently(DefaultMQPushConsumer consumer, String topic) throws Exception {
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> succeeds(messages.get(0))
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER);
    }

    public void listenInOrder(DefaultMQPushConsumer consumer, String topic) throws Exception {
        consumer.subscribe(topic, "*");
        consumer.setSuspendCurrentQueueTimeMillis(50);
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> succeeds(messages.get(0))
                ? ConsumeOrderlyStatus.SUCCESS
                : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
    }

    public List<Attempt> all() {
        return List.copyOf(attempts);
    }

    /** Each attempt as its body, a slash and the number of earlier attempts. */
    public List<String> log() {
        return attempts.stream().map(attempt -> body(attempt.message()) + "/" + attempt.reconsumeTimes()).toList();
    }

    public void await(String... expected) {
        eventually(() -> assertEquals(List.of(expected), log()));
    }

    private boolean succeeds(MessageExt message) {
        attempts.add(new Attempt(message, message.getReconsumeTimes(), System.currentTimeMillis()));
        return !fails.test(message);
    }
}
