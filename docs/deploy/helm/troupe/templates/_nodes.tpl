{{/*
troupe.nodes is a set of nodes: their file, their disruption budget and their StatefulSet. It takes:
  root       the chart's context
  name       of all three objects
  role       namesrv or broker
  values     nameServers, or a group's values over those of brokers
  replicas   how many
  selector   their labels, as YAML
  headless   the Service that gives each a DNS name
  file       the text of their configuration
  ports      by name; one is "http"
  env        their variables beyond those of every node
*/}}
{{- define "troupe.nodes" -}}
{{- $all := .root.Values }}
{{- $tls := $all.tls.existingSecret }}
{{- $scheme := empty $tls | ternary "HTTP" "HTTPS" }}
{{- $noImage := "No Troupe image is published. Build the Dockerfile, push it, and set image.repository and image.tag." }}
{{- if gt (len .name) 52 }}
  {{- fail (printf "%s has over 52 characters, so Kubernetes could not make its pods: shorten the release's or the group's name" .name) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "troupe.labels" .root | nindent 4 }}
data:
  troupe.conf: | {{- .file | trim | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "troupe.labels" .root | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- .selector | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "troupe.labels" .root | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  serviceName: {{ .headless }}
  # After all were down, no member is ready without a majority, so they must start together. Updates still go one by one.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      partition: {{ .values.partition | default 0 }}
  # Time for every node to put a new pod into its Services, before the next pod leaves them.
  minReadySeconds: {{ $all.preStopSeconds }}
  selector:
    matchLabels: {{- .selector | nindent 6 }}
  template:
    metadata:
      labels: {{- .selector | nindent 8 }}
      annotations:
        # A node reads its file once, so a change must replace the pods.
        checksum/config: {{ sha256sum .file | quote }}
        {{- if $all.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .ports.http | quote }}
        prometheus.io/scheme: {{ lower $scheme }}
        {{- end }}
        {{- with .values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The variables of a Service named troupe-… would be read as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A broker passes requests on for up to 35 s, and may then wait a minute for its disk.
      terminationGracePeriodSeconds: {{ add $all.preStopSeconds 120 }}
      securityContext:
        runAsNonRoot: true
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
        {{- with $all.podSecurityContext }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $all.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        podAntiAffinity:
          {{- if eq .values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- .selector | nindent 18 }}
          {{- end }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- $.selector | nindent 20 }}
            {{- end }}
      containers:
        - name: troupe
          image: {{ printf "%s:%s" (required $noImage $all.image.repository) (.values.imageTag | default $all.image.tag | required $noImage) | quote }}
          imagePullPolicy: {{ $all.image.pullPolicy }}
          args: [start, {{ .role }}, -c, /etc/troupe/troupe.conf, --log-format, {{ $all.log.format }}, --log-level, {{ $all.log.level }}]
          env:
            {{- /* With this, the keys and the authority, `kubectl exec POD -- troupe …` needs no flags. */}}
            - name: NAMESRV_ADDR
              value: {{ .root.Release.Name }}-namesrv.{{ include "troupe.domain" .root }}:9876
            {{- if $tls }}
            - name: TROUPE_TLS_CA
              value: /etc/troupe-tls/ca.crt
            {{- end }}
            {{- if $all.auth.enabled }}
            - name: TROUPE_ACCESS_KEY
              value: {{ $all.auth.username | quote }}
            - name: TROUPE_SECRET_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ include "troupe.secretName" .root | quote }}
                  key: password
            - name: TROUPE_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ include "troupe.secretName" .root | quote }}
                  key: clusterSecret
            {{- end }}
            {{- with .env }}
            {{- . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $name, $port := .ports }}
            - name: {{ $name }}
              containerPort: {{ $port }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: {{ int .values.startupSeconds }}
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          # An election must not take every member out of the Service, so one failure is not enough.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            initialDelaySeconds: {{ .values.warmUpSeconds | default 0 }}
            periodSeconds: 1
            timeoutSeconds: 1
            failureThreshold: 3
          lifecycle:
            preStop:
              sleep:
                seconds: {{ $all.preStopSeconds }}
          resources: {{- toYaml .values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/troupe
            - name: config
              mountPath: /etc/troupe
              readOnly: true
            {{- if $tls }}
            - name: tls
              mountPath: /etc/troupe-tls
              readOnly: true
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .name }}
        {{- if $tls }}
        - name: tls
          secret:
            secretName: {{ quote $tls }}
            defaultMode: 288 # 0440
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .values.storage.size | quote }}
{{- end }}
