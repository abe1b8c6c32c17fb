package shop;

import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.springframework.stereotype.Service;

/** Hears of paid orders only. */
@Service
@RocketMQMessageListener(consumerGroup = "billing", topic = "orders", selectorExpression = "paid")
public class Billing implements RocketMQListener<Order> {
    @Override
    public void onMessage(Order order) {
        System.out.println("billed " + order.id() + " " + order.item());
    }
}
