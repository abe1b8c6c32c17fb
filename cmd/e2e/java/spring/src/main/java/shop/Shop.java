package shop;

import java.util.List;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.CommandLineRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.support.MessageBuilder;

/** Sends a day's business, and then listens until it is stopped. It prints each thing that happens. */
@SpringBootApplication
public class Shop implements CommandLineRunner {
    private final RocketMQTemplate template;

    Shop(RocketMQTemplate template) {
        this.template = template;
    }

    public static void main(String[] args) {
        SpringApplication.run(Shop.class, args);
    }

    @Override
    public void run(String... args) {
        takePayments();
        placeOrders();
        trackParcels();
    }

    private void takePayments() {
        for (String card : List.of("good", "declined", "slow-good", "slow-declined")) {
            var sent = template.sendMessageInTransaction("payments", MessageBuilder.withPayload(card).build(), null);
            System.out.println("charged " + card + " " + sent.getSendStatus() + " " + sent.getLocalTransactionState());
        }
    }

    private void placeOrders() {
        System.out.println("placed 1 " + template.syncSend("orders:paid", new Order(1, "绿茶")).getSendStatus());
        System.out.println("placed 2 " + template.syncSend("orders:draft", new Order(2, "cup")).getSendStatus());
        template.asyncSend("orders:paid", new Order(3, "pot"), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                System.out.println("placed 3 " + result.getSendStatus());
            }

            @Override
            public void onException(Throwable failure) {
                System.out.println("placed 3 " + failure);
            }
        });
        template.sendOneWay("orders:paid", new Order(4, "tray"));
    }

    private void trackParcels() {
        for (String step : List.of("picked", "packed", "shipped", "delivered")) {
            for (String parcel : List.of("a", "b", "c")) {
                template.syncSendOrderly("parcels", parcel + " " + step, parcel);
            }
        }
    }
}
