# An agent whose only route is Bailiff: docker compose run --rm agent
# Needs Docker Engine 28 or later, for a network on which the host itself has no address.
services:
  bailiff:
    build: {context: ../.., dockerfile: packaging/container/Containerfile}
    image: bailiff
    command: [serve, --listen, "172.30.128.2:3128", --admin, "127.0.0.1:9128", --policy, /policies]
    volumes:
      - ./policies:/policies:ro
      - state:/var/lib/bailiff
    networks:
      inside: {ipv4_address: 172.30.128.2}
      outside: {}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9128 && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q '200 OK' <&3"]
      interval: 2s

  # The state folder holds the CA's key, so the agent gets a copy of the certificate alone.
  certificate:
    image: bailiff
    pull_policy: never
    user: root
    entrypoint: [cp, /var/lib/bailiff/ca.pem, /trust/ca.pem]
    volumes:
      - state:/var/lib/bailiff:ro
      - trust:/trust
    network_mode: none
    depends_on:
      bailiff: {condition: service_healthy}

  agent:
    image: docker.io/library/python:3.13-slim
    command: [pip, download, --dest, /tmp, requests]
    environment:
      http_proxy: &proxy http://172.30.128.2:3128
      https_proxy: *proxy
      HTTP_PROXY: *proxy
      HTTPS_PROXY: *proxy
      SSL_CERT_FILE: &ca /trust/ca.pem
      PIP_CERT: *ca
      REQUESTS_CA_BUNDLE: *ca
      GIT_SSL_CAINFO: *ca
      NODE_EXTRA_CA_CERTS: *ca
    volumes:
      - trust:/trust:ro
    networks: [inside]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      certificate: {condition: service_completed_successfully}

networks:
  inside:
    internal: true
    driver_opts: {com.docker.network.bridge.gateway_mode_ipv4: isolated}
    ipam:
      config: [{subnet: 172.30.128.0/24}]
  outside: {}

volumes:
  state: {}
  trust: {}
