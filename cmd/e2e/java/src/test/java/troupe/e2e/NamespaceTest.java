package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.deadLetters;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Wait.eventually;

import java.util.HashMap;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Attempts;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Member;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
@SuppressWarnings("deprecation") // 5.x has a second kind of namespace, which brokers ignore
class NamespaceTest {
    @Test
    void sameNamesInTwoNamespacesStayApart(Clients mq) throws Exception {
        var members = new HashMap<String, Member>();
        for (String namespace : List.of(unique("test"), unique("live"))) {
            send(mq, namespace, "for " + namespace);
            members.put(namespace, mq.join("billing", consumer -> {
                consumer.setNamespace(namespace);
                consumer.subscribe("orders", "*");
            }));
        }

        members.forEach((namespace, member) -> {
            member.awaitExactly(List.of("for " + namespace));
            assertEquals("orders", member.received().get(0).getTopic());
            eventually(() -> assertEquals(1, mq.committed(namespace + "%billing", queue(namespace + "%orders", 0))));
        });
    }

    @Test
    void retriesAndDeadLettersStayInTheNamespace(Clients mq) throws Exception {
        String namespace = unique("live");
        String group = namespace + "%billing";
        send(mq, namespace, "poison");
        var attempts = new Attempts(message -> true);

        mq.join("billing", consumer -> {
            consumer.setNamespace(namespace);
            consumer.setMaxReconsumeTimes(1);
            attempts.listenConcurrently(consumer, "orders");
        }).awaitQueueOf(retries(group).getTopic());

        attempts.await("poison/0", "poison/1");
        assertEquals(namespace + "%orders", mq.read(deadLetters(group), 1).get(0).getProperty("RETRY_TOPIC"));
    }

    private static void send(Clients mq, String namespace, String body) throws Exception {
        mq.putTopic(namespace + "%orders", 1, 1, READ_WRITE);
        mq.newProducer(null, producer -> producer.setNamespace(namespace)).send(message("orders", body));
    }
}
