# Three nodes on one machine. Untested; see docs/installing.md.
x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 2m
  volumes: [store:/store]
  # Docker's own profiles forbid the sandbox. On a host with AppArmor, first run:
  #   sudo install -m 644 packaging/apparmor/hearth-container /etc/apparmor.d && sudo apparmor_parser -r /etc/apparmor.d/hearth-container
  security_opt: [seccomp=packaging/seccomp.json, apparmor=hearth-container, no-new-privileges=true]
  cap_drop: [ALL]
  environment:
    HEARTH_CLUSTER_KEY: ${HEARTH_CLUSTER_KEY:?make one with openssl rand -hex 32}
    HEARTH_STORE: /store
    HEARTH_SANDBOX: required
    HEARTH_PEER_LISTEN: ":7946"

services:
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
  store:
