# The StorageConfig of arbiter.yaml as Helm values. Agents stay off the witness nodes. The controller and NATS may run
# there, also on a control-plane node, and prefer different zones.
#   helm upgrade --install keelstone keelstone-0.1.0.tgz --namespace keelstone --values arbiter-values.yaml
storageConfig:
  failureDomain: zone
  arbiter:
    nodes: {matchLabels: {site: witness}}
