{{- $name := print .Release.Name "-namesrv" }}
{{- $headless := print $name "-pods" }}
{{- $selector := include "troupe.nameServerSelector" . }}
{{- $file := include "troupe.config" (dict "root" . "own" dict "config" .Values.nameServers.config) }}
# What clients are given. It leads to a name server that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "troupe.labels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  sessionAffinity: ClientIP # a console's session, and its charts, are in one name server's memory
  ports:
    - {name: namesrv, port: 9876, targetPort: namesrv}
    - {name: http, port: 9878, targetPort: http}
---
# Brokers register with every address of this name, so a name server has its routes before it is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $headless }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "troupe.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: namesrv, port: 9876, targetPort: namesrv}
---
{{ include "troupe.nodes" (dict
  "root" . "name" $name "role" "namesrv" "values" .Values.nameServers "replicas" .Values.nameServers.replicas
  "selector" $selector "headless" $headless "file" $file "ports" (dict "namesrv" 9876 "http" 9878)) }}
