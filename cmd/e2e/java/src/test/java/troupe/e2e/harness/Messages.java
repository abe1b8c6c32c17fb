package troupe.e2e.harness;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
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

    /** A message with a property that may be one of RocketMQ's own. */
    public static Message withProperty(String topic, String body, String name, Object value) {
        var message = message(topic, body);
        MessageAccessor.putProperty(message, name, value.toString());
        return message;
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

    public static MessageQueue retries(String group) {
        return queue("%RETRY%" + group, 0);
    }

    public static MessageQueue deadLetters(String group) {
        return queue("%DLQ%" + group, 0);
    }
}
