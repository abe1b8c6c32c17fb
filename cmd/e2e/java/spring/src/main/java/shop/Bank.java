package shop;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.messaging.Message;

/** The local half of a payment. It has no answer for a slow card until the broker asks again. */
@RocketMQTransactionListener
public class Bank implements RocketMQLocalTransactionListener {
    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState executeLocalTransaction(Message payment, Object argument) {
        return card(payment).startsWith("slow") ? RocketMQLocalTransactionState.UNKNOWN : verdict(payment);
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message payment) {
        System.out.println("checked " + card(payment));
        return verdict(payment);
    }

    private static RocketMQLocalTransactionState verdict(Message<?> payment) {
        return card(payment).endsWith("good")
                ? RocketMQLocalTransactionState.COMMIT
                : RocketMQLocalTransactionState.ROLLBACK;
    }

    private static String card(Message<?> payment) {
        return new String((byte[]) payment.getPayload(), UTF_8);
    }
}
