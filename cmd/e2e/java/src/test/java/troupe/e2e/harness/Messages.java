package troupe.e2e.harness;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Messages whose bodies are text. */
public final class Messages {
    private Messages() {}

    public static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    public static Message tagged(String topic, String tag, String body) {
        return new Message(topic, tag, body.getBytes(UTF_8));
    }

    public static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    public static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Messages::body).toList();
    }

    /** prefix-000, prefix-001 and so on, which sort in the order they count. */
    public static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(i -> "%s-%03d".formatted(prefix, i)).toList();
    }

    public static MessageQueue queue(String topic, int queueId) {
        return new MessageQueue(topic, Server.BROKER, queueId);
    }
}
