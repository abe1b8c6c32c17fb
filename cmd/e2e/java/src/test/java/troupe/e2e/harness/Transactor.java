package troupe.e2e.harness;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

/** A transactional producer whose answers to the broker's checks are scripted. */
public final class Transactor implements TransactionListener {
    public record Check(MessageExt message, long atMs) {}

    private final Clients mq;
    private final TransactionMQProducer producer;
    private final Map<String, List<LocalTransactionState>> answers = new ConcurrentHashMap<>();
    private final List<Check> checks = new CopyOnWriteArrayList<>();

    public Transactor(Clients mq, String group) throws Exception {
        this.mq = mq;
        producer = mq.start(new TransactionMQProducer(group), client -> client.setTransactionListener(this));
    }

    /** Waits until the broker knows this producer, since checks count even when nobody can be asked. */
    public Transactor online(String topic) {
        mq.awaitOnline(producer, topic);
        return this;
    }

    /** Gives the answers to the checks of the message with this body, in turn. Other checks get "unknown". */
    public Transactor answer(String body, LocalTransactionState... states) {
        answers.put(body, List.of(states));
        return this;
    }

    /** Runs a whole transaction, whose local part has this outcome. */
    public SendResult send(Message message, LocalTransactionState outcome) throws Exception {
        var sent = producer.sendMessageInTransaction(message, outcome);
        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        return sent;
    }

    /** Sends only the half message, as a producer does that dies before it decides. */
    public SendResult prepare(String topic, String body) throws Exception {
        var half = withProperty(topic, body, "TRAN_MSG", true);
        MessageAccessor.putProperty(half, "PGROUP", producer.getProducerGroup());
        return producer.send(half);
    }

    /** Ends a prepared transaction. Unlike the client, it waits for the reply, and returns its code. */
    public int end(SendResult half, LocalTransactionState decision) throws Exception {
        return mq.request(RequestCode.END_TRANSACTION, Map.of(
                "producerGroup", producer.getProducerGroup(),
                "topic", half.getMessageQueue().getTopic(),
                "tranStateTableOffset", half.getQueueOffset(),
                "commitLogOffset", MessageDecoder.decodeMessageId(half.getOffsetMsgId()).getOffset(),
                "commitOrRollback", decision == COMMIT_MESSAGE
                        ? MessageSysFlag.TRANSACTION_COMMIT_TYPE
                        : MessageSysFlag.TRANSACTION_ROLLBACK_TYPE,
                "fromTransactionCheck", false,
                "msgId", half.getMsgId())).getCode();
    }

    public List<Check> checks(String body) {
        return checks.stream().filter(check -> body(check.message()).equals(body)).toList();
    }

    /** Returns once the broker has had time to check all that was sent before: it has checked a later message twice. */
    public void awaitLaterChecks(String topic) throws Exception {
        String probe = Clients.unique("probe");
        prepare(topic, probe);
        eventually(() -> assertTrue(checks(probe).size() >= 2, "checks of a later message"));
    }

    public void leave() {
        producer.shutdown();
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return (LocalTransactionState) outcome;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        int turn = checks(body(message)).size();
        checks.add(new Check(message, System.currentTimeMillis()));
        return answers.getOrDefault(body(message), List.of()).stream().skip(turn).findFirst().orElse(UNKNOW);
    }
}
