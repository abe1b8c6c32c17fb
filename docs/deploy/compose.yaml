# Two name servers and a voting group of three, on one machine. docs/install.md says how to run it.
#
# Containers on this network use the name servers namesrv-0:9876 and namesrv-1:9876.
# Programs on the machine itself use gRPC, at 127.0.0.1:8081, 8082 and 8083.
#
# For another group, copy x-broker-a and its three services and volumes under another name.
name: troupe

x-node: &node
  # No image is published: build this one from the Dockerfile.
  image: troupe
  pull_policy: never
  restart: unless-stopped
  # A broker passes requests on for up to 35 s, and may then wait a minute for its disk.
  stop_grace_period: 120s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-access: &access
  TROUPE_AUTHENTICATION_ENABLED: "true"
  TROUPE_AUTHORIZATION_ENABLED: "true"
  TROUPE_CLUSTER_SECRET: ${CLUSTER_SECRET:?put CLUSTER_SECRET in .env, as docs/install.md shows}
  # With these, `docker compose exec SERVICE troupe …` needs no flags.
  NAMESRV_ADDR: namesrv-0:9876;namesrv-1:9876
  TROUPE_ACCESS_KEY: operator
  TROUPE_SECRET_KEY: ${OPERATOR_PASSWORD:?put OPERATOR_PASSWORD in .env, as docs/install.md shows}

x-broker-a: &broker-a
  <<: *access
  TROUPE_INIT_AUTHENTICATION_USER: '{"username":"operator","password":"${OPERATOR_PASSWORD}"}'
  TROUPE_BROKER_NAME: broker-a
  TROUPE_ENABLE_DLEGER_COMMIT_LOG: "true"
  TROUPE_DLEGER_PEERS: n0-broker-a-0:10912;n1-broker-a-1:10912;n2-broker-a-2:10912

services:
  namesrv-0:
    <<: *node
    command: [start, namesrv]
    environment: *access
    volumes: ["namesrv-0:/var/lib/troupe"]
    ports: ["127.0.0.1:9878:9878"] # the console
  namesrv-1:
    <<: *node
    command: [start, namesrv]
    environment: *access
    volumes: ["namesrv-1:/var/lib/troupe"]
  broker-a-0:
    <<: *node
    command: [start, broker]
    environment:
      <<: *broker-a
      TROUPE_BROKER_IP1: broker-a-0
      TROUPE_DLEGER_SELF_ID: n0
    volumes: ["broker-a-0:/var/lib/troupe"]
    ports: ["127.0.0.1:8081:8081"]
  broker-a-1:
    <<: *node
    command: [start, broker]
    environment:
      <<: *broker-a
      TROUPE_BROKER_IP1: broker-a-1
      TROUPE_DLEGER_SELF_ID: n1
    volumes: ["broker-a-1:/var/lib/troupe"]
    ports: ["127.0.0.1:8082:8081"]
  broker-a-2:
    <<: *node
    command: [start, broker]
    environment:
      <<: *broker-a
      TROUPE_BROKER_IP1: broker-a-2
      TROUPE_DLEGER_SELF_ID: n2
    volumes: ["broker-a-2:/var/lib/troupe"]
    ports: ["127.0.0.1:8083:8081"]

volumes:
  namesrv-0:
  namesrv-1:
  broker-a-0:
  broker-a-1:
  broker-a-2:
