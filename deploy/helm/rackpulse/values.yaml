# docs/how-to/kubernetes.md explains the installation.

# Build it from the Dockerfile, and push it where your nodes can pull it.
image: ""
imagePullSecrets: []

# HOST:PORT, or several joined by commas. The chart installs no broker.
kafka: ""

# The settings file, as TOML. Processors follow changes to it, and the rest restart.
settings: ""

store:
  # s3://BUCKET/PREFIX. Without it the store is a volume, and all that use it run on one node.
  url: ""
  size: 500Gi
  storageClassName: ""

# Each component's `secret` names a Secret whose keys become its variables, such as AWS_ACCESS_KEY_ID,
# RACKPULSE_KAFKA_PASSWORD, RACKPULSE_LOGIN_TOKEN or RACKPULSE_RECEIVERS.
agent:
  secret: ""
  # With NVIDIA's GPUs this is usually nvidia, unless that is the nodes' default runtime.
  runtimeClassName: ""
  # For GKE, /home/kubernetes/bin/nvidia.
  nvidiaDriverFolder: ""
  kubeletFolder: /var/lib/kubelet
  spoolFolder: /var/lib/rackpulse/spool
  # The kernel log and AMD's KFD need it, as do NVIDIA's MIG and hardened toolkits.
  privileged: true
  # Serves /metrics under dcgm-exporter's names, without a login, on this port of the node's own address.
  # dcgm-exporter uses 9400. See docs/how-to/migrate.md.
  metricsPort: null
  nodeSelector: {kubernetes.io/os: linux}
  priorityClassName: ""
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {cpu: 500m, memory: 512Mi}

processor:
  secret: ""
  replicas: 1
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {cpu: "4", memory: 6Gi}

dashboard:
  enabled: true
  secret: ""
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {cpu: "4", memory: 6Gi}

notify:
  # It needs receivers or [drain] rules in the settings.
  enabled: false
  secret: ""
  # Gives it the right to cordon nodes, and to return them.
  mayCordon: false
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {cpu: "1", memory: 1Gi}
