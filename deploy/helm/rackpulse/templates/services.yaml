{{- /* The processors, the dashboard and notify, which share the store. */}}
{{- $beat := list "--heartbeat" "/tmp/heartbeat" }}
{{- $commands := dict }}
{{- if .Values.processor.replicas }}
{{- $_ := set $commands "processor" (prepend $beat "process") }}
{{- end }}
{{- if .Values.dashboard.enabled }}
{{- $_ := set $commands "dashboard" (list "dashboard" "--address" "0.0.0.0") }}
{{- end }}
{{- if .Values.notify.enabled }}
{{- $_ := set $commands "notify" (concat (list "notify" "--kubernetes") $beat) }}
{{- end }}
{{- range $component, $args := $commands }}
{{- $it := list $ $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "rackpulse.metadata" $it | nindent 2 }}
spec:
  replicas: {{ get (get $.Values $component) "replicas" | default 1 }}
  strategy: {type: Recreate}  # Two releases must not run on one store.
  selector:
    matchLabels: {{- include "rackpulse.labels" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rackpulse.labels" $it | nindent 8 }}
        rackpulse/store: {{ quote $.Release.Name }}
      {{- if ne $component "processor" }}
      annotations: {checksum/settings: {{ sha256sum $.Values.settings | quote }}}  # So that a change restarts it.
      {{- end }}
    spec:
      {{- if eq $component "notify" }}
      serviceAccountName: {{ $.Release.Name }}-notify
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      enableServiceLinks: false  # A Service named rackpulse-… would set variables that look like our settings.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- if not $.Values.store.url }}
      affinity:  # A folder's locks work on one machine only.
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {rackpulse/store: {{ quote $.Release.Name }}}}
      {{- end }}
      containers:
        - {{- include "rackpulse.container" $it | nindent 10 }}
            - {name: RACKPULSE_DATA, value: {{ $.Values.store.url | default "/data/store" | quote }}}
            - {name: HOME, value: /tmp}
          args: {{ toJson $args }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if eq $component "dashboard" }}
          ports: [{name: http, containerPort: 8501}]
          readinessProbe: {httpGet: {path: /_stcore/health, port: http, httpHeaders: [{name: Host, value: localhost}]}}
          livenessProbe: {tcpSocket: {port: http}, initialDelaySeconds: 60, periodSeconds: 30}
          {{- else }}
          {{- include "rackpulse.heartbeat" $ | nindent 10 }}
          {{- end }}
          volumeMounts:
            - {name: settings, mountPath: /etc/rackpulse, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $.Values.store.url }}
            - {name: store, mountPath: /data}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ $.Release.Name }}-settings}}
        - {name: tmp, emptyDir: {}}
        {{- if not $.Values.store.url }}
        - {name: store, persistentVolumeClaim: {claimName: {{ $.Release.Name }}-store}}
        {{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "rackpulse.metadata" (list . "dashboard") | nindent 2 }}
spec:
  selector: {{- include "rackpulse.labels" (list . "dashboard") | nindent 4 }}
  ports: [{name: http, port: 8501, targetPort: http}]
{{- end }}
{{- if and $commands (not .Values.store.url) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "rackpulse.metadata" (list . "store") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}  # Uninstalling loses no history.
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote .Values.store.size }}}}
  {{- with .Values.store.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
