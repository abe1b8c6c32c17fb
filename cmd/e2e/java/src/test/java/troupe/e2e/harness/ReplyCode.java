package troupe.e2e.harness;

/** RocketMQ's reply codes, which its own ResponseCode keeps in a different package in each client. */
public final class ReplyCode {
    public static final int SUCCESS = 0;
    public static final int SYSTEM_ERROR = 1;
    public static final int MESSAGE_ILLEGAL = 13;
    public static final int NO_PERMISSION = 16;
    public static final int TOPIC_NOT_EXIST = 17;
    public static final int QUERY_NOT_FOUND = 22;
    public static final int SUBSCRIPTION_PARSE_FAILED = 23;
    public static final int CONSUMER_NOT_ONLINE = 206;

    private ReplyCode() {}
}
