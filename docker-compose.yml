# cavum's four roles on Redis and PostgreSQL. The passwords come from a file .env: see docs/administration.md.
name: cavum

x-cavum: &cavum
  build: .
  environment: &environment
    CAVUM_CONFIG: /etc/cavum/cavum.toml
    CAVUM_DATA_DIR: /var/lib/cavum
    CAVUM_DATABASE_URL: postgresql://cavum@postgres:5432/cavum
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    CAVUM_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  volumes:
    - data:/var/lib/cavum
    - ./deploy:/etc/cavum:ro
  depends_on:
    postgres: { condition: service_healthy }
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 30s
  timeout: 20s
  start_period: 60s

services:
  listener:
    <<: *cavum
    command: [cavum, serve, --role, listener]
    ports: ["${DICOM_ADDRESS:-127.0.0.1}:11112:11112"]
    healthcheck: { <<: *health, test: [CMD, cavum, health, --role, listener] }

  worker:
    <<: *cavum
    command: [celery, --app, worker.celery_app, worker]
    environment:
      <<: *environment
      CAVUM_WORKER__PROCESSES: "1"
      # Beside the GPU worker, set WORKER_QUEUES=["reports"] in .env.
      CAVUM_WORKER__QUEUES: ${WORKER_QUEUES:-}
    healthcheck: { <<: *health, test: [CMD, cavum, health, --role, worker] }

  gpu-worker:
    <<: *cavum
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH_INDEX: ${TORCH_CUDA_INDEX:-https://download.pytorch.org/whl/cu132}
    command: [celery, --app, worker.celery_app, worker]
    environment:
      <<: *environment
      CAVUM_WORKER__QUEUES: '["inference"]'
      CAVUM_WORKER__PROCESSES: "1"
      CAVUM_WORKER__DEVICE: cuda
      CAVUM_WORKER__BATCH_SIZE: "32"
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
    healthcheck: { <<: *health, test: [CMD, cavum, health, --role, worker] }

  delivery:
    <<: *cavum
    command: [cavum, serve, --role, delivery]
    healthcheck: { <<: *health, test: [CMD, cavum, health, --role, delivery] }

  web:
    <<: *cavum
    command: [cavum, serve, --role, web]
    environment:
      <<: *environment
      CAVUM_WEB__HOST: 0.0.0.0
      CAVUM_WEB__PORT: "8000"
      # For other machines, put a TLS proxy in front and set CONSOLE_URL to its https address.
      CAVUM_WEB__PUBLIC_URL: ${CONSOLE_URL:-http://localhost:8000}
      # That proxy is seen at this network's gateway. Untrusted, all its users would share one login limit.
      CAVUM_WEB__TRUSTED_PROXIES: '["172.29.112.0/24"]'
    ports: ["127.0.0.1:8000:8000"]
    healthcheck: { <<: *health, test: [CMD, cavum, health, --role, web] }

  postgres:
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: cavum
      POSTGRES_DB: cavum
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["ledger:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -p, "5432", -U, cavum]
      interval: 5s
      start_period: 60s

  # The database records all pending work, so Redis keeps nothing on disk.
  redis:
    image: redis:7.2
    user: redis
    command: [redis-server, --port, "6379", --bind, 0.0.0.0, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 10s

  # A PACS to try it with: it passes on to cavum every ultrasound image that is uploaded to it.
  orthanc:
    image: jodogne/orthanc:1.12.6
    profiles: [orthanc]
    entrypoint: [Orthanc]
    command: [/etc/cavum/orthanc.json]
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set it in .env}
    volumes:
      - orthanc:/var/lib/orthanc/db
      - ./deploy:/etc/cavum:ro
    networks:
      default: { ipv4_address: 172.29.112.10 }
    ports: ["127.0.0.1:8042:8042"]
    restart: unless-stopped
    healthcheck: { <<: *health, test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/8042"] }

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.112.0/24, ip_range: 172.29.112.128/25 }]

volumes:
  data:
  ledger:
  orthanc:
