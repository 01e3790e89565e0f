# Three brokers of two shards on one host: docker compose -f tuning/docker/compose.yaml up --build --wait
#
# From the host, bootstrap from 127.0.0.1:9092 and open http://127.0.0.1:8080.
# From a container on this network, bootstrap from corelog-1:19092. Nothing asks for a login.
name: corelog

x-broker: &broker
  build:
    context: ../..
    dockerfile: tuning/docker/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    - seccomp=./seccomp.json
  ulimits:
    memlock: -1
    nofile: 524288
  configs:
    - source: cluster
      target: /etc/corelog/cluster.properties
  restart: on-failure
  stop_grace_period: 1m
  # The whole cluster's health, so that --wait returns when all three are up.
  healthcheck:
    test: [CMD, corelog, cluster, status, --check, --bootstrap-server, "127.0.0.1:19092"]
    interval: 10s
    start_period: 30s

services:
  corelog-1:
    <<: *broker
    command:
      - serve
      - /etc/corelog/cluster.properties
      - --override=node.id=1
      - --override=advertised.listeners=DOCKER://corelog-1:19092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092-9093:9092-9093", "127.0.0.1:8080:8080"]
    volumes: ["data-1:/var/lib/corelog"]

  corelog-2:
    <<: *broker
    command:
      - serve
      - /etc/corelog/cluster.properties
      - --override=node.id=2
      - --override=advertised.listeners=DOCKER://corelog-2:19092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094-9095:9092-9093", "127.0.0.1:8081:8080"]
    volumes: ["data-2:/var/lib/corelog"]

  corelog-3:
    <<: *broker
    command:
      - serve
      - /etc/corelog/cluster.properties
      - --override=node.id=3
      - --override=advertised.listeners=DOCKER://corelog-3:19092,HOST://127.0.0.1:9096
    ports: ["127.0.0.1:9096-9097:9092-9093", "127.0.0.1:8082:8080"]
    volumes: ["data-3:/var/lib/corelog"]

configs:
  cluster:
    file: ./cluster.properties

volumes:
  data-1:
  data-2:
  data-3:
