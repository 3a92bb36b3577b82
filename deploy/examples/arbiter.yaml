# A cluster stretched over two zones, with a third site whose nodes are labelled site=witness and hold no data.
# The set has one member in each zone. This replaces the cluster's StorageConfig; to place Keelstone's own pods by it
# too, give arbiter-values.yaml to Helm and apply only the rest.
apiVersion: keelstone.io/v1alpha1
kind: StorageConfig
metadata: {name: default}
spec:
  failureDomain: zone
  arbiter:
    nodes: {matchLabels: {site: witness}}
---
apiVersion: v1
kind: Namespace
metadata: {name: billing}
---
apiVersion: keelstone.io/v1alpha1
kind: VolumeSet
metadata: {name: ledger, namespace: billing}
spec:
  shards: 1
  members: 2
  claims:
  - {name: data, storageClassName: keelstone, size: 20Gi}
  template:
    rules:
    - {name: one-per-zone, type: Apart, same: [shard], over: zone}
