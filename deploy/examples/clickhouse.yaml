# ClickHouse with 3 shards of 2 replicas. Rolling starts each shard one node further on: n1 n2, n2 n3, n3 n4.
# The policy keeps the volumes of other namespaces off those nodes. Rolling tries no other node, so if one already
# holds such a volume, give the set nodes of its own with template.nodes.
apiVersion: v1
kind: Namespace
metadata: {name: analytics}
---
apiVersion: keelstone.io/v1alpha1
kind: VolumePolicy
metadata: {name: own-nodes}
spec:
  template:
    rules:
    - {name: own-nodes, type: Exclusive, same: [namespace], scope: Global}
---
apiVersion: keelstone.io/v1alpha1
kind: VolumeSet
metadata: {name: events, namespace: analytics}
spec:
  shards: 3
  members: 2
  layout: Rolling
  claims:
  - {name: data, storageClassName: keelstone, size: 40Gi}
  policies: [own-nodes]
