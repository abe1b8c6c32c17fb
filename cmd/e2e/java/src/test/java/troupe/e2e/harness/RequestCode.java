package troupe.e2e.harness;

/** The codes of the requests that tests put together by hand. */
public final class RequestCode {
    public static final int VIEW_MESSAGE = 33;
    public static final int SEND_BACK = 36;
    public static final int END_TRANSACTION = 37;
    public static final int CHECK_CLIENT_CONFIG = 46;

    private RequestCode() {}
}
