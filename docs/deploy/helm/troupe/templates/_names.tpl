{{/* Each of these takes the chart's context. */}}

{{/* troupe.domain follows the name of every Service. Clients in other namespaces need whole names. */}}
{{- define "troupe.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "troupe.secretName" -}}
{{ .Values.auth.existingSecret | default (print .Release.Name "-auth") }}
{{- end }}

{{/* troupe.selector picks all pods of the release. */}}
{{- define "troupe.selector" -}}
app.kubernetes.io/name: troupe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "troupe.labels" -}}
{{ include "troupe.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "troupe.nameServerSelector" -}}
{{ include "troupe.selector" . }}
app.kubernetes.io/component: namesrv
{{- end }}

{{- define "troupe.brokerSelector" -}}
{{ include "troupe.selector" . }}
app.kubernetes.io/component: broker
{{- end }}
