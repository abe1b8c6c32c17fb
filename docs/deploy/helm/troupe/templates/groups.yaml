{{- define "troupe.brokerEnv" -}}
- name: POD_NAME
  valueFrom:
    fieldRef:
      fieldPath: metadata.name
- name: POD_INDEX
  valueFrom:
    fieldRef:
      fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
- name: TROUPE_BROKER_IP1
  value: $(POD_NAME).{{ .Release.Name }}-brokers.{{ include "troupe.domain" . }}
- name: TROUPE_DLEGER_SELF_ID
  value: n$(POD_INDEX)
{{- if .Values.auth.enabled }}
- name: TROUPE_INIT_AUTHENTICATION_USER
  value: '{"username":"$(TROUPE_ACCESS_KEY)","password":"$(TROUPE_SECRET_KEY)"}'
{{- end }}
{{- end }}

{{- $domain := include "troupe.domain" . }}
{{- $headless := print .Release.Name "-brokers" }}
{{- $taken := list "namesrv" "namesrv-pods" "brokers" "grpc" }}
{{- range .Values.groups }}
{{- $group := mergeOverwrite (deepCopy $.Values.brokers) . }}
{{- $name := print $.Release.Name "-" .name }}
{{- $members := int $group.members }}
{{- $selector := printf "%s\ntroupe/group: %q" (include "troupe.brokerSelector" $) .name }}

{{- if has .name $taken }}
  {{- fail (printf "groups: the name %s is taken, by another group or by one of the chart's Services" .name) }}
{{- end }}
{{- $taken = append $taken .name }}

{{- /* A group keeps its members in its log. Pods that go without leaving it could take its majority with them. */}}
{{- with lookup "v1" "ConfigMap" $.Release.Namespace $name }}
  {{- $now := get .data "troupe.conf" | regexFind "(?m)^dLegerPeers=.*" | splitList ";" | len }}
  {{- if and (ne $now $members) (ne $now (int $group.resizeFrom)) }}
    {{- fail (printf "%s has %d members, and Helm alone cannot make that %d: follow docs/kubernetes.md, and set the group's resizeFrom to %d" $group.name $now $members $now) }}
  {{- end }}
{{- end }}

{{- $peers := list }}
{{- range until $members }}
  {{- $peers = append $peers (printf "n%d-%s-%d.%s.%s:10912" . $name . $headless $domain) }}
{{- end }}
{{- $own := dict
  "brokerClusterName" $.Values.clusterName
  "brokerName" .name
  "groupAddress" (printf "%s.%s:10911" $name $domain)
  "namesrvAddr" (printf "%s-namesrv-pods.%s:9876" $.Release.Name $domain)
  "fetchNameSrvAddrByDnsLookup" true
  "enableDLegerCommitLog" true
  "dLegerPeers" (join ";" $peers) }}
{{- $file := include "troupe.config" (dict "root" $ "own" $own "config" $group.config) }}
---
# The group's one address in the routes of RocketMQ's clients. Any member passes their requests to the leader.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "troupe.labels" $ | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: broker, port: 10911, targetPort: broker}
    - {name: vip, port: 10909, targetPort: vip}
---
{{ include "troupe.nodes" (dict
  "root" $ "name" $name "role" "broker" "values" $group "replicas" $members
  "selector" $selector "headless" $headless "file" $file "env" (include "troupe.brokerEnv" $)
  "ports" (dict "broker" 10911 "vip" 10909 "replication" 10912 "http" 10913 "grpc" 8081)) }}
{{- end }}
