# The lab server. docs/deployment.md shows how to set the two passwords.
x-epipore: &epipore
  build: .
  image: localhost/epipore
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    EPIPORE_DATABASE_URL: postgresql://epipore:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}@postgres/epipore
    EPIPORE_BROKER_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}@redis/0
  volumes:
    - data:/data

x-worker: &worker
  <<: *epipore
  depends_on:
    api:
      condition: service_healthy
  healthcheck:
    test: ["CMD", "epipore", "worker", "--check"]
    interval: 60s
    timeout: 20s
    start_period: 30s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_USER: epipore
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "epipore"]
      interval: 5s
      retries: 12

  # Messages only wake workers, so Redis keeps nothing.
  redis:
    image: redis:7.2
    restart: unless-stopped
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      retries: 12

  api:
    <<: *epipore
    command: ["serve", "--no-worker", "--host", "0.0.0.0", "--port", "8000"]
    ports:
      - "${EPIPORE_PUBLISH:-127.0.0.1:8000}:8000"
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_healthy
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *worker
    command: ["worker", "--queue", "cpu"]

  gpu-worker:
    <<: *worker
    profiles: ["gpu"]
    build:
      context: .
      args:
        EXTRAS: align,folding,gpu
    image: localhost/epipore-gpu
    command: ["worker", "--queue", "gpu"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: ["gpu"]

volumes:
  data:
  postgres:
