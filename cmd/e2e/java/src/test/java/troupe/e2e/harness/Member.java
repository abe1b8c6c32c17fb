package troupe.e2e.harness;

import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer that accepts every message and remembers it. */
@SuppressWarnings("deprecation") // the client shows its assignment only through its implementation
public final class Member {
    private final DefaultMQPushConsumer consumer;
    private final List<MessageExt> received = new CopyOnWriteArrayList<>();

    Member(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            received.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
    }

    public String clientId() {
        return consumer.buildMQClientId();
    }

    public List<MessageExt> received() {
        return List.copyOf(received);
    }

    /** The bodies received so far, sorted, with any repeats. */
    public List<String> bodies() {
        return Messages.bodies(received).stream().sorted().toList();
    }

    /** Waits until the member has received these bodies, each once, and no others. */
    public void awaitExactly(Collection<String> expected) {
        Wait.eventually(() -> assertEquals(expected.stream().sorted().toList(), bodies()));
    }

    /** The ids of the topic's queues that the member is pulling from. */
    public Set<Integer> queueIds(String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
                .filter(queue -> queue.getTopic().equals(topic))
                .map(MessageQueue::getQueueId)
                .collect(toSet());
    }

    /** Has the member look at its assignment now, which it otherwise does every 20 s. */
    public void rebalance() {
        consumer.getDefaultMQPushConsumerImpl().getmQClientFactory().rebalanceImmediately();
    }

    /** Waits until the member pulls from the topic. */
    public void awaitQueueOf(String topic) {
        Wait.eventually(() -> {
            rebalance();
            assertNotEquals(Set.of(), queueIds(topic), "queues of " + topic);
        });
    }

    public void leave() {
        consumer.shutdown();
    }
}
