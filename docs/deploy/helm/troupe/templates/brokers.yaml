{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
  {{- fail "the release's name begins those of its Services, so it must begin with a letter and have no dot" }}
{{- end }}
{{- if and (ne .Values.grpcService.type "ClusterIP") (not .Values.auth.enabled) }}
  {{- fail "grpcService.type opens the brokers beyond the cluster, so it needs auth.enabled=true" }}
{{- end }}
# Gives each broker a DNS name. Members must find each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-brokers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "troupe.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "troupe.brokerSelector" . | nindent 4 }}
  ports:
    - {name: broker, port: 10911, targetPort: broker}
    - {name: replication, port: 10912, targetPort: replication}
---
# Any broker serves a gRPC client for the whole cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-grpc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "troupe.labels" . | nindent 4 }}
  {{- with .Values.grpcService.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.grpcService.type }}
  selector: {{- include "troupe.brokerSelector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc}
