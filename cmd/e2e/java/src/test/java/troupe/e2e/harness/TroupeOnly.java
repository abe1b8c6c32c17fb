package troupe.e2e.harness;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.Tag;

/** Marks a promise that Troupe makes and RocketMQ does not. Runs against RocketMQ leave it out. */
@Target({ElementType.TYPE, ElementType.METHOD})
@Retention(RetentionPolicy.RUNTIME)
@Tag("troupe-only")
public @interface TroupeOnly {
    /** What RocketMQ does instead. */
    String value();
}
