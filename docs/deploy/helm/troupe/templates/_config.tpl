{{/*
troupe.config is a node's file: the keys that the chart sets, and then the user's.
It takes "root", "own" (a dict of the role's keys) and "config" (the user's).
*/}}
{{- define "troupe.config" -}}
{{- $values := .root.Values }}
{{- $own := deepCopy .own }}
{{- $_ := set $own "bindAddress" "0.0.0.0" }}
{{- $_ = set $own "storePathRootDir" "/var/lib/troupe" }}
{{- $_ = set $own "authenticationEnabled" $values.auth.enabled }}
{{- $_ = set $own "authorizationEnabled" $values.auth.enabled }}
{{- if $values.tls.existingSecret }}
  {{- $_ = set $own "tls.server.mode" $values.tls.mode }}
  {{- $_ = set $own "tls.enable" true }}
  {{- $_ = set $own "tls.server.certPath" "/etc/troupe-tls/tls.crt" }}
  {{- $_ = set $own "tls.server.keyPath" "/etc/troupe-tls/tls.key" }}
  {{- $_ = set $own "tls.client.trustCertPath" "/etc/troupe-tls/ca.crt" }}
{{- end }}

{{- /* Besides its own keys, the chart relies on the usual ports, on its variables, and on probes that show no certificate. */}}
{{- $ports := list "listenPort" "namesrvListenPort" "advertisedPort" "grpcServerPort" "httpEnable" }}
{{- $variables := list "brokerIP1" "dLegerSelfId" "clusterSecret" "initAuthenticationUser" }}
{{- $reserved := concat (keys $own) $ports $variables (list "tls.server.need.client.auth") }}
{{- range $key, $_ := .config }}
  {{- range $reserved }}
    {{- if eq (lower . | replace "." "") (lower $key | replace "." "") }}
      {{- fail (printf "config.%s: the chart decides this key, so leave it out" $key) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range list $own .config }}
  {{- range $key, $value := . }}
    {{- /* Helm would print a large number with an exponent. */}}
    {{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
    {{- printf "%s=%s\n" $key (replace "\\" "\\\\" $text) }}
  {{- end }}
{{- end }}
{{- end }}
