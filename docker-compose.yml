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

volumes:
  keys:
  state:
  agent-state:
