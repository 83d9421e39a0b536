# A whole installation on one machine. docs/deploying.md explains it.
name: shunter

x-part: &part
  image: ${SHUNTER_IMAGE:-shunter:local}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  SHUNTER_URL: ${SHUNTER_URL:?run docker/make-env}
  SHUNTER_SECRET_KEY: ${SHUNTER_SECRET_KEY:?run docker/make-env}
  SHUNTER_DATABASE_URL: postgresql://shunter:${POSTGRES_PASSWORD:?run docker/make-env}@postgres:5432/shunter
  SHUNTER_BROKER_URL: &broker amqp://shunter:${BROKER_PASSWORD:?run docker/make-env}@rabbitmq:5672/
  SHUNTER_FLOWER_URL: &flower http://flower:${FLOWER_PASSWORD:?run docker/make-env}@flower:5555
  SHUNTER_ALLOWED_HOSTS: web
  SHUNTER_ALERT_URLS: ${SHUNTER_ALERT_URLS:-}
  SHUNTER_EMAIL_URL: ${SHUNTER_EMAIL_URL:-}
  SHUNTER_TIME_ZONE: ${SHUNTER_TIME_ZONE:-}
  # Passed on only if .env has them.
  SHUNTER_STORAGE_URL:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  SHUNTER_OIDC_URL:
  SHUNTER_OIDC_CLIENT_ID:
  SHUNTER_OIDC_CLIENT_SECRET:
  SHUNTER_OIDC_STAFF_GROUP:

x-check: &check
  interval: 30s
  timeout: 20s
  start_period: 60s

x-worker: &worker
  <<: *part
  # Longer than --grace, so that jobs which still run are handed back and not lost.
  stop_grace_period: 5m30s
  # A worker fills its container. Without limits, each would count on the whole machine.
  cpus: ${WORKER_CPUS:-1}
  mem_limit: ${WORKER_MEMORY:-2g}
  networks: [workers]
  depends_on:
    rabbitmq: {condition: service_healthy}
    dispatcher: {condition: service_started}
  healthcheck:
    <<: *check
    test: [CMD, shunter, doctor, --only, worker]

configs:
  rabbitmq:
    content: |
      load_definitions = /etc/rabbitmq/logins.json
      distribution.listener.interface = 127.0.0.1
  logins:
    content: &logins |
      {
        "vhosts": [{"name": "/"}],
        "users": [
          {"name": "shunter", "password": "${BROKER_PASSWORD:?run docker/make-env}", "tags": []},
          {"name": "shunter-default", "password": "${GROUP_DEFAULT_PASSWORD:?run docker/make-env}", "tags": []},
          {"name": "shunter-partner", "password": "${GROUP_PARTNER_PASSWORD:?run docker/make-env}", "tags": []}
        ],
        "permissions": [
          {"user": "shunter", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"},
          {
            "user": "shunter-default",
            "vhost": "/",
            "configure": "^(shunter[.]default[.].+|.+@[0-9a-f]+[.]shunter[.]pidbox)$$",
            "write": "^(shunter[.]updates|shunter[.]events|reply[.]shunter[.]pidbox|.+@[0-9a-f]+[.]shunter[.]pidbox)$$",
            "read": "^(shunter[.]default[.].+|(.+@[0-9a-f]+[.])?shunter[.]pidbox)$$"
          },
          {
            "user": "shunter-partner",
            "vhost": "/",
            "configure": "^(shunter[.]partner[.].+|.+@[0-9a-f]+[.]shunter[.]pidbox)$$",
            "write": "^(shunter[.]updates|shunter[.]events|reply[.]shunter[.]pidbox|.+@[0-9a-f]+[.]shunter[.]pidbox)$$",
            "read": "^(shunter[.]partner[.].+|(.+@[0-9a-f]+[.])?shunter[.]pidbox)$$"
          }
        ]
      }

services:
  # It only builds. On a part, the build would take the name of your own SHUNTER_IMAGE.
  image:
    image: shunter:local
    build: {context: .., dockerfile: docker/Dockerfile}
    deploy: {replicas: 0}
    networks: [manager]

  postgres:
    image: postgres:18
    restart: unless-stopped
    stop_grace_period: 1m
    shm_size: 256m
    environment:
      POSTGRES_USER: shunter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/make-env}
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [manager]
    healthcheck:
      <<: *check
      # Over TCP, because the server that only sets up the data folder listens on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shunter]

  rabbitmq:
    # A minor version, because RabbitMQ cannot skip one on its stored data, or go back.
    image: rabbitmq:4.2
    restart: unless-stopped
    stop_grace_period: 30s
    user: rabbitmq
    environment:
      RABBITMQ_NODENAME: rabbit@localhost
      ERL_EPMD_ADDRESS: 127.0.0.1
      # Unread. Compose recreates a container when a variable changes, but not when a config does.
      LOGINS: *logins
    configs:
      - {source: rabbitmq, target: /etc/rabbitmq/conf.d/20-shunter.conf}
      - {source: logins, target: /etc/rabbitmq/logins.json}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    networks: [manager, workers]
    healthcheck:
      <<: *check
      test: [CMD, rabbitmq-diagnostics, --quiet, check_running]

  migrate:
    <<: *part
    command: manage migrate
    restart: "no"
    environment: *settings
    networks: [manager]
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *part
    command: web --host 0.0.0.0 --port 8000 --processes 2
    environment: *settings
    # For a proxy on this machine, which does the TLS.
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    volumes: ["files:/var/lib/shunter/files"]
    networks: [manager, workers, outside]
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      <<: *check
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/healthz?live")

  dispatcher:
    <<: *part
    command: dispatcher
    deploy: {replicas: 2}
    stop_grace_period: 30s
    environment: *settings
    volumes: ["files:/var/lib/shunter/files"]
    networks: [manager, outside]
    depends_on:
      migrate: {condition: service_completed_successfully}
      rabbitmq: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, shunter, doctor, --only, postgres, --only, broker]

  flower:
    <<: *part
    command: flower --host 0.0.0.0
    environment:
      SHUNTER_BROKER_URL: *broker
      SHUNTER_FLOWER_URL: *flower
    networks: [manager]
    depends_on:
      rabbitmq: {condition: service_healthy}
    healthcheck:
      <<: *check
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:5555/flower/healthcheck")

  worker-default:
    <<: *worker
    command: worker ${WORKER_MODULES:-shunter_examples} --group default --grace 5m
    environment:
      SHUNTER_URL: http://web:8000
      SHUNTER_BROKER_URL: amqp://shunter-default:${GROUP_DEFAULT_PASSWORD:?run docker/make-env}@rabbitmq:5672/

  worker-partner:
    <<: *worker
    command: worker ${WORKER_MODULES:-shunter_examples} --group partner --grace 5m
    environment:
      SHUNTER_URL: http://web:8000
      SHUNTER_BROKER_URL: amqp://shunter-partner:${GROUP_PARTNER_PASSWORD:?run docker/make-env}@rabbitmq:5672/

networks:
  manager: {internal: true}
  workers: {internal: true}
  outside: {} # the site's port, mail and alerts

volumes:
  files:
  postgres:
  rabbitmq:
