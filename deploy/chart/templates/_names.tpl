{{- define "skillcell.sandboxes" -}}
{{ .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- end }}

{{- define "skillcell.labels" -}}
app.kubernetes.io/name: skillcell
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "skillcell.config" -}}
backend = "kubernetes"
{{ .Values.config }}
{{ $own := dict "namespace" (include "skillcell.sandboxes" .) "image" .Values.image "image_pull_secrets" .Values.imagePullSecrets -}}
[kubernetes]
{{- range $key, $value := merge $own .Values.sandboxes.settings }}
{{ $key }} = {{ include "skillcell.toml" $value }}
{{- end }}
{{- end }}

{{/* Helm's own toToml writes whole numbers as decimals. */}}
{{- define "skillcell.toml" -}}
{{- if kindIs "map" . -}}
{ {{- range $place, $key := keys . | sortAlpha }}{{ if $place }}, {{ end }}{{ quote $key }} = {{ include "skillcell.toml" (get $ $key) }}{{ end -}} }
{{- else if kindIs "slice" . -}}
[ {{- range . }}{{ include "skillcell.toml" . }}, {{ end -}} ]
{{- else -}}
{{ toJson . }}
{{- end -}}
{{- end }}
