# Three nodes on one machine, with their store in PostgreSQL. Untested; see docs/installing.md.
x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 2m
  depends_on:
    postgres: { condition: service_healthy }
  # Docker's own profiles forbid the sandbox. On a host with AppArmor, first run:
  #   sudo install -m 644 packaging/apparmor/hearth-container /etc/apparmor.d && sudo apparmor_parser -r /etc/apparmor.d/hearth-container
  security_opt: [seccomp=packaging/seccomp.json, apparmor=hearth-container, no-new-privileges=true]
  cap_drop: [ALL]
  environment:
    HEARTH_CLUSTER_KEY: ${HEARTH_CLUSTER_KEY:?make one with openssl rand -hex 32}
    HEARTH_STORE: postgres://hearth@postgres/hearth
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?make one with openssl rand -hex 20}
    HEARTH_SANDBOX: required
    HEARTH_PEER_LISTEN: ":7946"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: hearth
      POSTGRES_PASSWORD: *password
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hearth]
      interval: 2s
      retries: 30
  ash:
    <<: *node
    command: serve --name ash
    ports: ["127.0.0.1:8787:8787", "127.0.0.1:8788:8788"]
  birch:
    <<: *node
    command: serve --name birch
    ports: ["127.0.0.1:8789:8787"]
  cedar:
    <<: *node
    command: serve --name cedar
    ports: ["127.0.0.1:8790:8787"]

volumes:
  postgres:
