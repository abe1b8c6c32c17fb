package shop;

import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.springframework.stereotype.Service;

/** Hears of the payments that were committed. */
@Service
@RocketMQMessageListener(consumerGroup = "ledger", topic = "payments")
public class Ledger implements RocketMQListener<String> {
    @Override
    public void onMessage(String card) {
        System.out.println("booked " + card);
    }
}
