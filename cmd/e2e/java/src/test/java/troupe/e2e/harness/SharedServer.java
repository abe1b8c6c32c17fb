package troupe.e2e.harness;

import java.util.Map;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ExtensionContext.Namespace;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;

/**
 * Gives a test its own {@link Clients} of the one server that the whole run shares. A test that
 * kills a server, or needs other settings, calls {@link Server#start} instead.
 */
public final class SharedServer implements ParameterResolver {
    public static final int TRANSACTION_TIMEOUT_MS = 3_000;
    public static final int TRANSACTION_CHECK_MAX = 5;

    /** Retries start at the third delay level, so they come after 1 s, 2 s and then every 3 s. */
    public static final Map<String, String> SETTINGS = Map.of(
            "messageDelayLevel", "1s 2s 1s 2s 3s",
            "transactionTimeOut", String.valueOf(TRANSACTION_TIMEOUT_MS),
            "transactionCheckInterval", "1000",
            "transactionCheckMax", String.valueOf(TRANSACTION_CHECK_MAX),
            "enablePropertyFilter", "true",
            "traceTopicEnable", "true");

    private static final Namespace NAMESPACE = Namespace.create(SharedServer.class);

    @Override
    public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
        return parameter.getParameter().getType() == Clients.class;
    }

    // JUnit closes what a store holds: the clients after their test, the server after the run.
    @Override
    public Clients resolveParameter(ParameterContext parameter, ExtensionContext context) {
        Server server = context.getRoot().getStore(NAMESPACE)
                .getOrComputeIfAbsent(Server.class, key -> Server.start(SETTINGS), Server.class);
        return context.getStore(NAMESPACE)
                .getOrComputeIfAbsent(Clients.class, key -> new Clients(server), Clients.class);
    }
}
