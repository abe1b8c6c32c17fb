{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.metrics.podMonitor.labels (include "troupe.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "troupe.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        # Prometheus dials a pod's address, and all pods have one certificate.
        serverName: {{ $.Release.Name }}-namesrv.{{ include "troupe.domain" $ }}
        ca:
          secret:
            name: {{ quote . }}
            key: ca.crt
      {{- end }}
{{- end }}
