# The service with its stores and its monitoring. docs/deployment.md shows how to generate the secrets.
name: sortucb

services:
  sortucb:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      SORTUCB_API_KEY: ${SORTUCB_API_KEY:?set it in deploy/.env}
      SORTUCB_ADMIN_KEY: ${SORTUCB_ADMIN_KEY:?set it in deploy/.env}
      SORTUCB_WORKERS: ${SORTUCB_WORKERS:-2}
      # The passwords are separate from the URLs, where they would need percent-encoding.
      SORTUCB_REDIS_URL: redis://redis:6379/0
      SORTUCB_REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in deploy/.env}
      SORTUCB_DATABASE_URL: postgresql://sortucb@postgres:5432/sortucb
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:8000:8000
    networks: [default, stores]
    depends_on:
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s # it drains requests, and then the archive
    restart: unless-stopped

  redis:
    image: redis:8.10-alpine
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?set it in deploy/.env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    volumes: [redis:/data]
    networks: [stores]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 5m # a long AOF takes time to load
    restart: unless-stopped

  postgres:
    image: postgres:18-alpine
    environment:
      POSTGRES_USER: sortucb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: [postgres:/var/lib/postgresql]
    networks: [stores]
    shm_size: 256m
    healthcheck:
      # Use TCP: during initialisation the server listens only on a Unix socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, sortucb]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  # No published port: it has no authentication, and stores data that needs a key on /metrics.
  prometheus:
    image: prom/prometheus:v3.17.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    secrets: [sortucb_api_key]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sortucb.json
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues # slot ids may contain quotes
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m
    restart: unless-stopped

networks:
  stores:
    internal: true

secrets:
  sortucb_api_key:
    environment: SORTUCB_API_KEY

volumes:
  redis:
  postgres:
  prometheus:
  grafana:
