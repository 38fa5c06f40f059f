# docker compose up                                      Kafka, a processor, the dashboard and an agent
# docker compose --profile nvidia up --scale agent=0     the same, with this host's NVIDIA GPUs
# docker compose --profile notify up                     also delivers alerts to $RACKPULSE_RECEIVERS
# docker compose --profile bucket up                     also a bucket, with two processors and a dashboard
# docker compose up demo                                 only a simulated cluster
# docker compose logs dashboard                          has the link that logs you in
name: rackpulse

x-rackpulse: &rackpulse
  # No image name: Compose builds all services at once, and those that share a tag fail with "already exists".
  build: .
  pull_policy: build
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-often: &often
  interval: 10s
  timeout: 10s
  start_period: 60s

x-heartbeat: &heartbeat
  <<: *often
  test: [CMD-SHELL, "find /tmp/heartbeat -mmin -1 | grep -q ."]

x-answers: &answers
  <<: *often
  test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8501/_stcore/health')"]

x-agent: &agent
  <<: *rackpulse
  command: [agent, --root, /host, --spool, /spool, --heartbeat, /tmp/heartbeat]
  environment:
    RACKPULSE_KAFKA: kafka:19092
  networks: [kafka]
  uts: host  # For the host's name.
  pid: host  # NVML leaves out the processes of other PID namespaces, so busy GPUs would seem free.
  init: false  # Docker adds none in the host's namespace. The agent handles signals and reaps its own children.
  volumes:
    - /proc:/host/proc:ro
    - /sys:/host/sys:ro
    - spool:/spool
  healthcheck: *heartbeat
  depends_on:
    kafka: {condition: service_healthy}

x-key: &key
  AWS_ACCESS_KEY_ID: local-key-id
  AWS_SECRET_ACCESS_KEY: local-secret-key

x-bucket: &bucket
  <<: *key
  AWS_ENDPOINT_URL: http://s3:8333
  RACKPULSE_DATA: s3://rackpulse/store

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      CLUSTER_ID: cmFja3B1bHNlLWthZmthIQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
    networks: [kafka]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *often
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]

  processor:
    <<: *rackpulse
    command: [process, --data, /data, --heartbeat, /tmp/heartbeat]
    environment:
      RACKPULSE_KAFKA: kafka:19092
    networks: [kafka]
    volumes: ["data:/data"]
    healthcheck: *heartbeat
    depends_on:
      kafka: {condition: service_healthy}

  dashboard:
    <<: *rackpulse
    # It listens on the container's every address, and is published on the host's loopback alone.
    command: [dashboard, --data, /data, --address, 0.0.0.0]
    ports: ["127.0.0.1:8501:8501"]
    volumes:
      - data:/data:ro
      - {type: volume, source: data, target: /data/actions, volume: {subpath: actions}}
    healthcheck: *answers
    depends_on:
      processor: {condition: service_healthy}

  notify:
    <<: *rackpulse
    profiles: [notify]
    command: [notify, --data, /data, --heartbeat, /tmp/heartbeat]
    environment:
      RACKPULSE_KAFKA: kafka:19092
      RACKPULSE_RECEIVERS: ${RACKPULSE_RECEIVERS:-}
    networks: [kafka, default]
    volumes: ["data:/data"]
    healthcheck: *heartbeat
    depends_on:
      kafka: {condition: service_healthy}

  s3:
    image: chrislusf/seaweedfs:4.18
    profiles: [bucket]
    restart: unless-stopped
    # Only its S3 port asks for a key, so the others stay on the container's loopback.
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0,
              -master.volumePreallocate=false, -master.telemetry=false, -volume.max=100]
    environment: *key
    networks: [s3]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *often
      # It creates the bucket, if that is missing.
      test:
        - CMD-SHELL
        - ask() { echo "$$1" | timeout 3 weed shell; };
          ask s3.bucket.list | grep -q rackpulse || { ask 's3.bucket.create -name rackpulse'; false; }

  bucket-processor:
    <<: *rackpulse
    profiles: [bucket]
    scale: 2
    command: [process, --heartbeat, /tmp/heartbeat]
    environment:
      <<: *bucket
      RACKPULSE_KAFKA: kafka:19092
    networks: [kafka, s3]
    healthcheck: *heartbeat
    depends_on:
      kafka: {condition: service_healthy}
      s3: {condition: service_healthy}

  bucket-dashboard:
    <<: *rackpulse
    profiles: [bucket]
    command: [dashboard, --address, 0.0.0.0, --port, "8503"]
    environment: *bucket
    networks: [s3, default]
    ports: ["127.0.0.1:8503:8503"]
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8503/_stcore/health')"]
    depends_on:
      bucket-processor: {condition: service_healthy}

  agent: *agent

  agent-nvidia:
    <<: *agent
    profiles: [nvidia]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, utility]}

  demo:
    <<: *rackpulse
    profiles: [demo]
    command: [demo, --address, 0.0.0.0, --no-login]
    ports: ["127.0.0.1:8502:8501"]
    healthcheck: *answers

networks:
  kafka: &closed  # Kafka has no login, so the host gets no address here, and its users cannot reach it.
    internal: true
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}
  s3: *closed  # Its key is no secret.

volumes:
  kafka:
  s3:
  data:
  spool:
