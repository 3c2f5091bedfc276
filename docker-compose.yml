# Needs POSTGRES_PASSWORD and REDIS_PASSWORD in .env. See docs/deployment.md.

x-gymdeck: &gymdeck
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: [data:/data]
  environment:
    GYMDECK_DATABASE_URL: postgresql://gymdeck:${POSTGRES_PASSWORD:?set it in .env}@postgres/gymdeck
    GYMDECK_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis/0
    # Passed on if set
    GYMDECK_URL:
    GYMDECK_NOTIFY:
    GYMDECK_PLUGINS:
    GYMDECK_S3_BUCKET:
    GYMDECK_S3_ENDPOINT:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_DEFAULT_REGION:

services:
  web:
    <<: *gymdeck
    command: [gymdeck, serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz').raise_for_status()"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *gymdeck
    command: [gymdeck, worker, --name, cpu]
    depends_on:
      web: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, manage.py, check_worker, cpu]
      start_period: 60s

  gpu-worker:
    <<: *gymdeck
    profiles: [gpu]
    shm_size: 2gb  # NCCL exchanges gradients through /dev/shm, which Docker limits to 64 MB
    command: [gymdeck, worker, --name, gpu]
    depends_on:
      web: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, manage.py, check_worker, gpu]
      start_period: 60s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: gymdeck
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gymdeck]
      interval: 5s

  # It holds only wake-up messages, so it needs no volume.
  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s

volumes:
  data:
  postgres:
