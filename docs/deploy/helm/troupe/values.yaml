# docs/kubernetes.md says how to install and run this chart.

# No image is published. Build the Dockerfile, push it where your nodes can pull, and name it here.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The voting groups. Each has a name, which is its brokerName, and may override any value under "brokers".
groups:
  - name: broker-a

brokers:
  # Three members survive the loss of one, and five of two. One is a group with no replica.
  members: 3
  # To change "members" of a running group, set this to the number that it has now. Read docs/kubernetes.md first.
  resizeFrom: 0
  # Members numbered below this keep their old image, as a way back from an upgrade.
  partition: 0
  # In place of image.tag.
  imageTag: ""
  # Keys of broker.conf, such as fileReservedTime: 168.
  config: {}
  # Kubernetes does not let these change after the install.
  storage:
    size: 50Gi
    # Empty for the cluster's default.
    className: ""
  resources:
    requests:
      cpu: 500m
      memory: 1Gi
    limits:
      memory: 2Gi
  # "required" keeps a group's members on different nodes. "preferred" lets them share one, as on a laptop.
  antiAffinity: required
  # How long a start may take, which after a crash includes the recovery of the log.
  startupSeconds: 1800
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

nameServers:
  replicas: 2
  # A name server starts with no routes, so clients are kept from it until brokers have found it.
  # Allow for the time that the cluster's DNS keeps an answer, usually 30 s, and for the brokers' next look-up.
  warmUpSeconds: 45
  imageTag: ""
  # Keys of namesrv.properties.
  config: {}
  storage:
    size: 1Gi
    className: ""
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      memory: 512Mi
  antiAffinity: preferred
  startupSeconds: 120
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# Access control (ACL 2.0). Without it, any pod that reaches a broker can read and delete everything.
auth:
  enabled: true
  # The first super user.
  username: operator
  # A Secret with the keys "password" and "clusterSecret". Without one the chart makes them, once.
  # Give one if the chart is applied through `helm template`, as Argo CD does, which cannot see the Secret that it made before.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt turns TLS on, for clients and between nodes.
  existingSecret: ""
  # "permissive" takes plain connections too.
  mode: enforcing

# One address for RocketMQ 5's gRPC clients, before all brokers. Only these clients can come from outside the cluster.
grpcService:
  type: ClusterIP
  annotations: {}

metrics:
  # The prometheus.io/* annotations on each pod.
  annotations: true
  # A PodMonitor, for the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}

# The brokerClusterName.
clusterName: DefaultCluster
# The DNS domain of the Kubernetes cluster.
clusterDomain: cluster.local
# A pod that is deleted serves for this long before it is told to stop, so that every node has taken it out of its Services.
preStopSeconds: 5
# OpenShift assigns these itself: set all three to null there.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
log:
  format: text
  level: info
