{{- define "bailiff.labels" -}}
{app.kubernetes.io/name: bailiff}
{{- end }}

{{- define "bailiff.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ printf "%s:%v" .Values.image.repository (ternary $tag (int64 $tag) (kindIs "string" $tag)) | quote }}
{{- end }}

{{- define "bailiff.confined" -}}
{runAsNonRoot: true, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
