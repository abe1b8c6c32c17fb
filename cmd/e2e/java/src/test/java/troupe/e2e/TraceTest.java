package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceView;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class TraceTest {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    /** A 5.x consumer drops the traces of a message that names no region. */
    @Test
    void messageTellsItsConsumersWhetherAndWhereToTrace(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        mq.fill(queue, List.of("paid"));

        var got = mq.read(queue, 1).get(0);

        assertEquals("DefaultRegion", got.getProperty("MSG_REGION"));
        assertEquals("true", got.getProperty("TRACE_ON"));
    }

    @Test
    void sendAndConsumptionAreFoundByMessageIdAndByKey(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String shop = unique("shop");
        String billing = unique("billing");
        String key = unique("order");
        var producer = mq.start(new DefaultMQProducer(shop, true, null), client -> {});
        var member = mq.join(new DefaultMQPushConsumer(billing, true, null), consumer -> consumer.subscribe(topic, "*"));

        String id = producer.send(withProperty(topic, "paid", "KEYS", key)).getMsgId();

        member.awaitExactly(List.of("paid"));
        for (String lookedUp : List.of(id, key)) {
            eventually(() -> assertEquals(
                    List.of("Pub " + shop + " success", "SubAfter " + billing + " success", "SubBefore " + billing + " success"),
                    mq.admin().queryMessage(TRACE_TOPIC, lookedUp, 32, 0, Long.MAX_VALUE).getMessageList().stream()
                            .flatMap(trace -> TraceView.decodeFromTraceTransData(id, trace).stream())
                            .map(step -> step.getMsgType() + " " + step.getGroupName() + " " + step.getStatus())
                            .sorted()
                            .toList()));
        }
    }
}
