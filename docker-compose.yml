# DUMPS=/data/dumps OWNER=$(stat -c %u:%g /data/dumps) docker compose up --build
name: dumpscope

x-service: &service
  build: { context: ., dockerfile: docker/Dockerfile }
  user: ${OWNER:-10001:10001}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-dumps: &dumps
  type: bind
  source: ${DUMPS:-./dumps}
  target: /dumps
  read_only: true
  bind: { create_host_path: false }

services:
  server:
    <<: *service
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    volumes: [*dumps, "state:/state"]
    networks: [default, cluster]
    environment:
      DUMPSCOPE_TOKEN: ${DUMPSCOPE_TOKEN:-}
      DUMPSCOPE_READ_TOKEN: ${DUMPSCOPE_READ_TOKEN:-}
      DUMPSCOPE_FOLLOW: ${DUMPSCOPE_FOLLOW:-}
      DUMPSCOPE_SCHEDULER: ${DUMPSCOPE_SCHEDULER:-}

  # DUMPSCOPE_SCHEDULER=tcp://scheduler:8786 docker compose --profile cluster up --build
  scheduler:
    <<: *service
    profiles: [cluster]
    command: dask scheduler --no-dashboard
    networks: [cluster]
    healthcheck: { disable: true }

  worker:
    <<: *service
    profiles: [cluster]
    command: dask worker tcp://scheduler:8786 --nthreads 1 --no-dashboard
    volumes: [*dumps]
    networks: [cluster]
    healthcheck: { disable: true }
    deploy: { replicas: 2 }

networks:
  cluster: { internal: true }

volumes:
  state:
