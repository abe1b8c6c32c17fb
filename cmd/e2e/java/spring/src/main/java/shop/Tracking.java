package shop;

import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.springframework.stereotype.Service;

/** Follows each parcel's steps in order. One step fails once, and those behind it must wait. */
@Service
@RocketMQMessageListener(consumerGroup = "tracking", topic = "parcels", consumeMode = ConsumeMode.ORDERLY)
public class Tracking implements RocketMQListener<String> {
    private final AtomicBoolean jammed = new AtomicBoolean(true);

    @Override
    public void onMessage(String step) {
        if (step.equals("b packed") && jammed.getAndSet(false)) {
            System.out.println("parcel b jammed");
            throw new IllegalStateException("the packing line is jammed");
        }
        System.out.println("parcel " + step);
    }
}
