apiVersion: v1
kind: ConfigMap
metadata: {{- include "rackpulse.metadata" (list . "settings") | nindent 2 }}
data:
  rackpulse.toml: {{ quote .Values.settings }}
