{{- /* The agent only reads. Only notify can change anything, and only if it is allowed to cordon. */}}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") }}
{{- $nodes := dict "apiGroups" (list "") "resources" (list "nodes") }}
{{- $rules := dict "agent" (list
      (dict "apiGroups" (list "") "resources" (list "pods" "nodes") "verbs" (list "list" "watch"))
      (dict "apiGroups" (list "resource.k8s.io") "resources" (list "resourceslices") "verbs" (list "list"))) }}
{{- if .Values.notify.enabled }}
{{- $verbs := ternary (list "get" "list" "patch") (list "list") .Values.notify.mayCordon }}
{{- $_ := set $rules "notify" (list (set $pods "verbs" (list "list")) (set $nodes "verbs" $verbs)) }}
{{- end }}
{{- range $component, $its := $rules }}
{{- $name := printf "%s-%s-%s" $.Release.Namespace $.Release.Name $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "rackpulse.metadata" (list $ $component) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules: {{- toYaml $its | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $.Release.Name }}-{{ $component }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
