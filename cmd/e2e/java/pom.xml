<?xml version="1.0" encoding="UTF-8"?>
<!-- Scenarios that drive a server with RocketMQ's Java client. Start them with ./run. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>troupe</groupId>
  <artifactId>e2e</artifactId>
  <version>0</version>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
  </properties>

  <profiles>
    <profile>
      <id>client-4.9</id>
      <properties>
        <client.line>4.9</client.line>
        <client.version>4.9.8</client.version>
      </properties>
    </profile>
    <profile>
      <id>client-5</id>
      <activation>
        <activeByDefault>true</activeByDefault>
      </activation>
      <properties>
        <client.line>5</client.line>
        <client.version>5.5.0</client.version>
      </properties>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>${client.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${client.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.13.4</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.awaitility</groupId>
      <artifactId>awaitility</artifactId>
      <version>4.3.0</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <!-- The same sources compile to different classes for each client. -->
    <directory>${project.basedir}/target/client-${client.version}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
        <executions>
          <execution>
            <id>default-testCompile</id>
            <configuration>
              <compileSourceRoots>
                <root>${project.basedir}/src/test/java</root>
                <root>${project.basedir}/src/test/client-${client.line}</root>
              </compileSourceRoots>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.4</version>
        <configuration>
          <failIfNoTests>true</failIfNoTests>
          <forkedProcessTimeoutInSeconds>600</forkedProcessTimeoutInSeconds>
          <!-- Some mqadmin commands write files where they run. -->
          <workingDirectory>${project.build.directory}</workingDirectory>
          <!-- The clients keep their logs and broadcast offsets under user.home. -->
          <argLine>
            -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dfile.encoding=UTF-8
            "-Duser.home=${project.build.directory}/home"
          </argLine>
          <systemPropertyVariables>
            <e2e.logs>${project.build.directory}/server-logs</e2e.logs>
            <e2e.troupe.binary>${project.basedir}/target/troupe</e2e.troupe.binary>
            <e2e.peer.binary>${project.basedir}/target/peer</e2e.peer.binary>
            <e2e.spring.jar>${project.basedir}/spring/target/shop.jar</e2e.spring.jar>
            <e2e.rocketmq.build>${project.basedir}/rocketmq/target</e2e.rocketmq.build>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
