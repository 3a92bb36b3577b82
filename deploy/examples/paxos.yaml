# A Paxos database of 2 shards. Each has 2 Candidates, which can lead, and a Voter, which keeps little but the log.
# The default rules give a shard's members a node each, in different failure domains where there are enough.
# The StatefulSets orders-0 and orders-1, with 3 replicas and the claim templates data and log, find their claims made.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: keelstone.io/v1alpha1
kind: VolumeSet
metadata: {name: orders, namespace: shop}
spec:
  shards: 2
  members: 3
  claims:
  - {name: data, storageClassName: keelstone, size: 20Gi}
  - {name: log, storageClassName: keelstone, size: 5Gi}
  quota: 40Gi
  nodeSets:
  - {name: candidates, count: 2, role: Candidate}
  - {name: voters, count: 1, role: Voter}
  overrides:
  - match: {role: Voter}
    sizes: {data: 2Gi}
