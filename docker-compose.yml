# The dev cluster. Start it with `make up`, which builds the image and the programs that are mounted here.
name: keelstone

x-common: &common
  image: keelstone.local/cluster:dev
  pull_policy: never
  init: true
  stop_grace_period: 5s
  logging: {driver: json-file, options: {max-size: 50m, max-file: "2"}}

x-telemetry: &telemetry
  OTEL_EXPORTER_OTLP_ENDPOINT: http://10.231.0.21:4317
  OTEL_BSP_SCHEDULE_DELAY: "500"

x-node: &node
  <<: *common
  command: [node-init]
  environment: *telemetry
  # Engine 20.10 cannot start a `privileged` container on a machine without CAP_SYS_RESOURCE.
  cap_add: [ALL]
  cap_drop: [SYS_RESOURCE]
  security_opt: [seccomp=unconfined, apparmor=unconfined]
  device_cgroup_rules: ["a *:* rwm"]
  tmpfs: ["/run:exec,mode=755"]
  volumes:
    - /var/lib # overlayfs cannot stack on the container's own overlayfs
    - /dev:/dev # new loops and partitions appear only in the machine's /dev
    - pki:/pki:ro
    - ./target/dev/bin:/opt/kubernetes:ro
    - ./target/dev/images:/opt/images:ro
    - ./target/dev/programs:/opt/keelstone:ro

services:
  control-plane:
    <<: *common
    container_name: keelstone-control-plane
    hostname: control-plane
    command: [control-plane-init]
    stop_signal: SIGKILL # the API server would wait for its watchers
    volumes: [/var/lib/etcd, "pki:/pki", "./target/dev/bin:/opt/kubernetes:ro"]
    ports: ["127.0.0.1:16443:6443"]
    networks: {cluster: {ipv4_address: 10.231.0.10}}

  nats:
    <<: *common
    container_name: keelstone-nats
    command: [nats-server]
    ports: ["127.0.0.1:14222:4222"]
    networks: {cluster: {ipv4_address: 10.231.0.20}}

  traces:
    <<: *common
    container_name: keelstone-traces
    command: [traces, --listen, "0.0.0.0:4317", --output, /traces/spans.jsonl]
    volumes: ["./target/dev/programs:/opt/keelstone:ro", "./target/dev/traces:/traces"]
    networks: {cluster: {ipv4_address: 10.231.0.21}}

  controller:
    <<: *common
    container_name: keelstone-controller
    hostname: controller
    command: keelstone-controller --nats-url nats://10.231.0.20:4222 --namespace keelstone --metrics-address 0.0.0.0:9809
    environment:
      <<: *telemetry
      KUBECONFIG: /pki/keelstone-controller.kubeconfig
    volumes: ["pki:/pki:ro", "./target/dev/programs:/opt/keelstone:ro"]
    ports: ["127.0.0.1:19809:9809"]
    networks: {cluster: {ipv4_address: 10.231.0.22}}

  node-1:
    <<: *node
    container_name: keelstone-node-1
    hostname: node-1
    ports: ["127.0.0.1:19801:9808"]
    networks: {cluster: {ipv4_address: 10.231.0.11}}

  node-2:
    <<: *node
    container_name: keelstone-node-2
    hostname: node-2
    ports: ["127.0.0.1:19802:9808"]
    networks: {cluster: {ipv4_address: 10.231.0.12}}

  node-3:
    <<: *node
    container_name: keelstone-node-3
    hostname: node-3
    ports: ["127.0.0.1:19803:9808"]
    networks: {cluster: {ipv4_address: 10.231.0.13}}

networks:
  # Not `internal`: that would drop the packets between pods and publish no port.
  cluster:
    driver_opts: {com.docker.network.bridge.enable_ip_masquerade: "false"}
    ipam: {config: [{subnet: 10.231.0.0/24}]}

volumes:
  pki:
