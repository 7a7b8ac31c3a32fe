apiVersion: v1
kind: ConfigMap
metadata: {name: bailiff-baseline}
data:
  baseline.yaml: {{ .Values.baseline | default dict | toPrettyJson | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bailiff-policies}
data:
  {{- range $id, $policy := .Values.policies }}
  {{ printf "%s.yaml" $id | quote }}: {{ merge (dict "task_id" $id) $policy | toPrettyJson | quote }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bailiff-scripts}
data:
  {{- (.Files.Glob "scripts/{serve,keys}.sh").AsConfig | nindent 2 }}
