{{- $it := list . "agent" }}
{{- $own := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "rackpulse.metadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "rackpulse.labels" $it | nindent 6 }}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata:
      labels: {{- include "rackpulse.labels" $it | nindent 8 }}
      annotations:
        checksum/settings: {{ sha256sum .Values.settings | quote }}  # So that a change restarts it.
        {{- with $own.metricsPort }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ int . | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}-agent
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      enableServiceLinks: false  # A Service named rackpulse-… would set variables that look like our settings.
      hostPID: true  # For the processes on GPUs.
      hostNetwork: true  # For the host's interfaces.
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: [{operator: Exists}]
      {{- with $own.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with $own.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - {{- include "rackpulse.container" $it | nindent 10 }}
            - {name: RACKPULSE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # It sees all GPUs without requesting any.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $own.privileged }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- if $own.nvidiaDriverFolder }}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- end }}
            {{- with $own.metricsPort }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # The brackets suit both IPv4 and IPv6.
            - {name: RACKPULSE_METRICS, value: "[$(POD_IP)]:{{ int . }}"}
            {{- end }}
          args: [agent, --kubernetes, --root, /host, --spool, /spool, --heartbeat, /tmp/heartbeat]
          {{- with $own.metricsPort }}
          ports: [{name: metrics, containerPort: {{ int . }}}]
          {{- end }}
          securityContext:
            runAsUser: 0  # The kubelet's socket is root's.
            readOnlyRootFilesystem: true
            {{- if $own.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            {{- end }}
          {{- include "rackpulse.heartbeat" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/rackpulse, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: spool, mountPath: /spool}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            # The folder, since the kubelet replaces its socket when it restarts.
            - {name: kubelet, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $own.privileged }}
            - {name: kmsg, mountPath: /host/dev/kmsg, readOnly: true}
            {{- end }}
            {{- if $own.nvidiaDriverFolder }}
            - {name: nvidia, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name }}-settings}}
        - {name: tmp, emptyDir: {}}
        - {name: spool, hostPath: {path: {{ quote $own.spoolFolder }}, type: DirectoryOrCreate}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: kubelet, hostPath: {path: {{ printf "%s/pod-resources" $own.kubeletFolder | quote }}}}
        {{- if $own.privileged }}
        - {name: kmsg, hostPath: {path: /dev/kmsg, type: CharDevice}}
        {{- end }}
        {{- with $own.nvidiaDriverFolder }}
        - {name: nvidia, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
