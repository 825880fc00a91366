# docs/guides/deploy.md has the steps. The settings go in .env, beside this file.
name: sim2human

services:
  app:
    build:
      context: ..
      args:
        EXTRAS: ${EXTRAS:-}
    command: [serve, --host, 0.0.0.0, --workers, "${WORKERS:-2}"]
    # For models' keys, the Prolific token and the metrics token.
    env_file: .env
    environment:
      SIM2HUMAN_DATABASE_URL: postgresql://sim2human@database/sim2human
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
      SIM2HUMAN_PUBLIC_URL: https://${DOMAIN:?Set DOMAIN in .env}
      # Only the containers here can reach it.
      SIM2HUMAN_TRUSTED_PROXIES: "*"
    volumes:
      - home:/data
    depends_on:
      database:
        condition: service_healthy
    init: true
    restart: unless-stopped
    stop_grace_period: 30s

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: sim2human
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    # Each worker may open 20 connections. The other settings keep people's words out of its log.
    command: [-c, max_connections=200, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sim2human]
      interval: 5s
    restart: unless-stopped

  proxy:
    image: caddy:2
    environment:
      DOMAIN: ${DOMAIN}
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped

  # Started with `--profile gpu`. Arms reach it at http://vllm:8000/v1.
  vllm:
    image: vllm/vllm-openai:v0.32.0
    profiles: [gpu]
    # As written by `sim2human vllm STUDY`.
    entrypoint: [sh, /data/vllm.sh]
    init: true
    environment:
      MODEL_API_KEY: ${MODEL_API_KEY:-}
      HF_TOKEN: ${HF_TOKEN:-}
    volumes:
      - home:/data:ro
      - base-models:/root/.cache/huggingface
    ipc: host
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    restart: unless-stopped

volumes:
  home:
  database:
  certificates:
  base-models:
