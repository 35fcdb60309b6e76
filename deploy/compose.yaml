# The whole system on one machine, watching a simulated town and grid in real time. See docs/deployment.md.
#   docker compose --file deploy/compose.yaml up --build --detach
name: mainsight

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, which the default doesn't

x-mainsight: &mainsight
  <<: *service
  image: mainsight
  pull_policy: never # `prepare` builds it; an image of this name in a registry would be a stranger's
  platform: linux/amd64
  init: true
  read_only: true
  tmpfs: [/tmp]
  environment:
    MAINSIGHT_BROKER: kafka:19092
    no_proxy: 127.0.0.1 # for health checks
  volumes: ["models:/models:ro"]
  depends_on: &broker-and-models
    kafka: {condition: service_healthy}
    prepare: {condition: service_completed_successfully}

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 5s
  start_period: 2m

x-worker: &worker
  <<: *mainsight
  volumes: ["models:/models:ro", "state:/state"]
  stop_grace_period: 1m # to finish a step and store a checkpoint
  healthcheck:
    <<: *healthcheck
    test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:6066/readyz')"]

services:
  kafka:
    <<: *service
    image: apache/kafka:4.1.0
    environment:
      CLUSTER_ID: bWFpbnNpZ2h0LWxvY2FsMQ
      KAFKA_HEAP_OPTS: -Xmx512m
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false" # Mainsight creates its topics, with the retention that each needs
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *healthcheck
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]

  # Fits the models once. Fitting them again at each start would clear the open anomalies. valves.csv is written last.
  prepare:
    <<: *mainsight
    build: {context: .., dockerfile: deploy/Dockerfile}
    entrypoint: [sh, -c]
    command: ["test -e /models/valves.csv || exec mainsight demo --prepare /models"]
    volumes: ["models:/models"]
    depends_on: {}
    restart: "no"

  water-worker:
    <<: *worker
    command: run /models/town --state /state --host 0.0.0.0 --port 6066

  power-worker:
    <<: *worker
    command: run /models/grid --state /state --host 0.0.0.0 --port 6066

  incidents:
    <<: *mainsight
    command: >-
      incidents /models/town /models/grid --dependencies /models/dependencies.csv --valves /models/valves.csv
      --host 0.0.0.0 --port 6067
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:6067/metrics')"]

  console:
    <<: *mainsight
    command: >-
      console /models/town /models/grid --host 0.0.0.0 --port 8080 --local-only
      --commands-from=http://localhost:8080 --commands-from=http://127.0.0.1:8080
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/healthz')"]

  # A leak takes hours to locate, so the town's last three days are sent at once, with a leak in them.
  water-past:
    <<: *mainsight
    command: >-
      simulate /models/town --duration 3d --step 15min --roughness 0
      --leak 243,start=2d,size=150 --silent pressure_187,start=2d
    restart: "no"

  water-simulator:
    <<: *mainsight
    command: >-
      simulate /models/town --speed 1 --duration 365d --step 15min --roughness 0
      --leak 243,start=0,size=150 --silent pressure_187,start=0
    depends_on:
      <<: *broker-and-models
      water-past: {condition: service_completed_successfully}

  # Ends after ten minutes, and is started again.
  power-simulator:
    <<: *mainsight
    command: >-
      simulate /models/grid --speed 1 --duration 10min --step 30/s
      --silent angle_25,start=2s,end=8min --trip 16-21,start=10s,end=4min --load-step 4,start=6min,end=7min,size=100

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.2
    command: >-
      --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --storage.tsdb.retention.time=90d
      --web.listen-address=0.0.0.0:9090 --web.external-url=http://127.0.0.1:9090/
    read_only: true
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command: >-
      --config.file=/etc/alertmanager/alertmanager.yml --storage.path=/alertmanager
      --web.listen-address=0.0.0.0:9093 --web.external-url=http://127.0.0.1:9093/ --cluster.listen-address=
    read_only: true
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]

  # No account exists, and so no password. Visitors can look, and all that they see comes from the files.
  grafana:
    <<: *service
    image: grafana/grafana:12.4.7
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pipeline.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  kafka:
  models:
  state:
  prometheus:
  alertmanager:
