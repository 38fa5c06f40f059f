{{/* Each of these takes a list: the chart's context, and a component's name. */}}

{{- define "rackpulse.labels" -}}
app.kubernetes.io/name: rackpulse
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "rackpulse.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "rackpulse.labels" . | nindent 2 }}
{{- end }}

{{/* The part of a container that all components share. It ends inside the list `env`. */}}
{{- define "rackpulse.container" -}}
{{- $values := (first .).Values }}
{{- $own := get $values (last .) -}}
name: {{ last . }}
image: {{ required "image must name an image that was built from the Dockerfile" $values.image | quote }}
resources: {{- toYaml $own.resources | nindent 2 }}
{{- with $own.secret }}
envFrom: [{secretRef: {name: {{ quote . }}}}]
{{- end }}
env:
  - {name: RACKPULSE_CONFIG, value: /etc/rackpulse/rackpulse.toml}
  - {name: RACKPULSE_KAFKA, value: {{ required "kafka must name the brokers" $values.kafka | quote }}}
{{- end }}

{{/* Probes for a service that touches its heartbeat file. A long start, as after an upgrade, is no failure. */}}
{{- define "rackpulse.heartbeat" -}}
readinessProbe:
  exec: {command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]}
  timeoutSeconds: 5
livenessProbe:
  exec: {command: [sh, -c, "! find /tmp/heartbeat -mmin +10 | grep -q ."]}
  periodSeconds: 60
  timeoutSeconds: 10
{{- end }}
