import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;
import java.util.Scanner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * Sends and consumes at once with RocketMQ's client. Its arguments are a name server and a topic.
 *
 * <p>Each line of input asks for a run: its length, the most sends, and the sends in flight. The
 * answer is a line with the messages, the refusals, the time until all were consumed, this
 * process's CPU time, and the p50 and p99 from send to consumer. Times are in nanoseconds.
 */
public class JavaLoad {
    static final long PATIENCE = 60_000_000_000L;
    /** A body is its run, its number and the time of its sending, and then these random bytes. */
    static final byte[] BODY = new byte[1024];
    static final int HEADER_BYTES = 16;

    static volatile Run current;

    public static void main(String[] args) {
        try {
            serve(args[0], args[1]);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static void serve(String nameServer, String topic) throws Exception {
        PrintStream results = System.out;
        System.setOut(System.err); // the client's libraries print there too
        new Random().nextBytes(BODY);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("benchmark-consumers");
        consumer.setNamesrvAddr(nameServer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeMessageBatchMaxSize(32);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> current.receive(message.getBody()));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        DefaultMQProducer producer = new DefaultMQProducer("benchmark-producers");
        producer.setNamesrvAddr(nameServer);
        producer.start();
        awaitRoute(producer, topic);
        consumer.start();

        Scanner orders = new Scanner(System.in);
        for (int id = 0; orders.hasNextLong(); id++) {
            long length = orders.nextLong();
            current = new Run(id, orders.nextInt());
            results.println(current.measure(producer, topic, length, orders.nextInt()));
        }
    }

    static void awaitRoute(DefaultMQProducer producer, String topic) throws Exception {
        for (long began = System.nanoTime(); ; Thread.sleep(50)) {
            try {
                producer.fetchPublishMessageQueues(topic);
                return;
            } catch (Exception missing) {
                if (System.nanoTime() - began > PATIENCE) {
                    throw missing;
                }
            }
        }
    }

    static long cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    static class Run {
        final int id;
        final boolean[] acknowledged;
        /** By message number, and 0 until that message has come intact. */
        final AtomicLongArray latencies;
        final AtomicInteger refusals = new AtomicInteger();

        Run(int id, int maxSends) {
            this.id = id;
            acknowledged = new boolean[maxSends];
            latencies = new AtomicLongArray(maxSends);
        }

        String measure(DefaultMQProducer producer, String topic, long length, int inFlight) throws Exception {
            Semaphore window = new Semaphore(inFlight);
            long cpuBefore = cpu(), began = System.nanoTime();
            int sent = 0;
            for (; sent < acknowledged.length && System.nanoTime() - began < length; sent++) {
                window.acquire();
                send(producer, topic, sent, window);
            }
            window.acquire(inFlight);
            awaitConsumed(sent);
            long elapsed = System.nanoTime() - began, cpu = cpu() - cpuBefore;

            long[] sorted = IntStream.range(0, sent).filter(n -> acknowledged[n]).mapToLong(latencies::get).sorted().toArray();
            if (sorted.length == 0) {
                throw new IllegalStateException("no message got through");
            }
            return sorted.length + " " + refusals + " " + elapsed + " " + cpu + " "
                + sorted[sorted.length / 2] + " " + sorted[sorted.length * 99 / 100];
        }

        void send(DefaultMQProducer producer, String topic, int number, Semaphore window) throws Exception {
            byte[] body = ByteBuffer.wrap(BODY.clone()).putInt(id).putInt(number).putLong(System.nanoTime()).array();
            producer.send(new Message(topic, "load", id + "-" + number, body), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    answered(result.getSendStatus() == SendStatus.SEND_OK);
                }

                @Override
                public void onException(Throwable refusal) {
                    answered(false);
                }

                void answered(boolean stored) {
                    acknowledged[number] = stored;
                    if (!stored) {
                        refusals.incrementAndGet();
                    }
                    window.release();
                }
            });
        }

        void receive(byte[] body) {
            ByteBuffer header = ByteBuffer.wrap(body);
            if (Arrays.equals(body, HEADER_BYTES, body.length, BODY, HEADER_BYTES, BODY.length) && header.getInt() == id) {
                latencies.compareAndSet(header.getInt(), 0, Math.max(1, System.nanoTime() - header.getLong()));
            }
        }

        void awaitConsumed(int sent) throws InterruptedException {
            long began = System.nanoTime();
            for (int number = 0; number < sent; number++) {
                while (acknowledged[number] && latencies.get(number) == 0) {
                    if (System.nanoTime() - began > PATIENCE) {
                        throw new IllegalStateException("message " + number + " was acknowledged and not consumed");
                    }
                    Thread.sleep(1);
                }
            }
        }
    }
}
