package troupe.e2e.harness;

/** RocketMQ's reply codes, which its own ResponseCode keeps in a different package in each client. */
public final class ReplyCode {
    public static final int MESSAGE_ILLEGAL = 13;
    public static final int NO_PERMISSION = 16;
    public static final int TOPIC_NOT_EXIST = 17;
    public static final int QUERY_NOT_FOUND = 22;

    private ReplyCode() {}
}
