{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $name := include "troupe.secretName" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "troupe.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive an uninstall, and the password is in their logs.
    helm.sh/resource-policy: keep
# Nodes with different secrets do not connect, so a tool that renders new ones must fail rather than apply them.
immutable: true
data:
  password: {{ $kept.password | default (randAlphaNum 32 | b64enc) | quote }}
  clusterSecret: {{ $kept.clusterSecret | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
