# An aggregator, an agent that reads this machine's devices, and a simulated fleet.
#
#   docker compose up --build
#   docker compose exec aggregator gpuroll free
#
# The page is at http://127.0.0.1:7613/. To see names there, open /#token=TOKEN with the token from
#
#   docker compose exec aggregator cat /etc/gpuroll/keys/http.token
#
# BASE_IMAGE names another Debian 12 image, GPUROLL_NODE the name of this machine's node.
# `keygen` makes the keys on the first run. The ports are published on loopback only.
#
# The profile `failover` adds a simulated fleet with two aggregators on three etcd members.
#
#   docker compose --profile failover up --build
#   docker compose exec fleet gpuroll claim --gres gpu:2 --ttl 1h
#   docker compose exec fleet gpuroll status      # It names the leader, head1 or head2.
#   docker compose kill head1                     # Or head2, if that leads.
#   docker compose exec fleet gpuroll claim --gres gpu:2 --timeout 10s

x-service: &service
  build:
    context: .
    args:
      BASE_IMAGE: ${BASE_IMAGE:-debian:12-slim}
  read_only: true
  tmpfs: [/tmp]
  volumes:
    - keys:/etc/gpuroll/keys:ro
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-healthcheck: &healthcheck
  interval: 3s
  timeout: 3s
  retries: 3
  start_period: 10s

x-reporter: &reporter
  <<: *service
  environment:
    GPUROLL_AGGREGATOR: aggregator
  depends_on:
    aggregator:
      condition: service_healthy

x-etcd: &etcd
  <<: *service
  profiles: [failover]
  build:
    context: .
    target: etcd
    args:
      BASE_IMAGE: ${BASE_IMAGE:-debian:12-slim}
  networks: [etcd]
  command: >
    sh -c 'exec etcd --name $$(uname -n) --data-dir /var/lib/etcd/data
    --auto-compaction-retention 1h --pre-vote
    --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://$$(uname -n):2379
    --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls http://$$(uname -n):2380
    --initial-cluster etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380'

x-head: &head
  <<: *service
  profiles: [failover]
  networks: [default, etcd]
  depends_on:
    keygen:
      condition: service_completed_successfully
  command: >
    gpuroll-aggregator -c /usr/local/share/gpuroll/failover.conf
    --listen 0.0.0.0 --state-dir /var/lib/gpuroll

services:
  keygen:
    <<: *service
    command: gpuroll keygen --keys /etc/gpuroll/keys
    volumes:
      - keys:/etc/gpuroll/keys

  aggregator:
    <<: *service
    depends_on:
      keygen:
        condition: service_completed_successfully
    volumes:
      - keys:/etc/gpuroll/keys:ro
      - state:/var/lib/gpuroll
    command: >
      gpuroll-aggregator -c /usr/local/share/gpuroll/demo.conf
      --listen 0.0.0.0 --http 0.0.0.0:7613 --state-dir /var/lib/gpuroll
    ports:
      - 127.0.0.1:7610:7610 # reports
      - 127.0.0.1:7611:7611 # queries
      - 127.0.0.1:7612:7612 # subscribers
      - 127.0.0.1:7613:7613 # the page, metrics and JSON
    healthcheck:
      <<: *healthcheck
      test: gpuroll status

  agent:
    <<: *reporter
    command: >
      gpuroll-agent --sysroot /host --state-dir /var/lib/gpuroll
      --node ${GPUROLL_NODE:-docker-host}
    volumes:
      - keys:/etc/gpuroll/keys:ro
      - agent-state:/var/lib/gpuroll
      - /sys:/host/sys:ro
      - /proc:/host/proc:ro
    healthcheck:
      <<: *healthcheck
      test: gpuroll node ${GPUROLL_NODE:-docker-host} --json | grep -q '"stale":false'

  sim:
    <<: *reporter
    command: >
      gpuroll-sim --nodes 16 --scenario /usr/local/share/gpuroll/scenario.conf
    healthcheck:
      <<: *healthcheck
      test: gpuroll node sim0001 --json | grep -q '"stale":false'

  etcd1: { <<: *etcd, hostname: etcd1, volumes: ["etcd1:/var/lib/etcd"] }
  etcd2: { <<: *etcd, hostname: etcd2, volumes: ["etcd2:/var/lib/etcd"] }
  etcd3: { <<: *etcd, hostname: etcd3, volumes: ["etcd3:/var/lib/etcd"] }

  head1:
    <<: *head
    hostname: head1
    volumes: ["keys:/etc/gpuroll/keys:ro", "head1:/var/lib/gpuroll"]

  head2:
    <<: *head
    hostname: head2
    volumes: ["keys:/etc/gpuroll/keys:ro", "head2:/var/lib/gpuroll"]

  fleet:
    <<: *service
    profiles: [failover]
    depends_on: [head1, head2]
    environment:
      GPUROLL_AGGREGATOR: head1,head2
    command: gpuroll-sim --nodes 16

networks:
  etcd: # It has no TLS here, so only the aggregators may reach it.
    internal: true

volumes:
  keys:
  state:
  agent-state:
  etcd1:
  etcd2:
  etcd3:
  head1:
  head2:
