# Six nodes in three zones, each with 1 TiB free, and the class that the other examples use.
# It describes a cluster for planning. Do not apply it to a real one.
#   keelstone plan --offline -f cluster.yaml -f paxos.yaml
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: n1, labels: {topology.kubernetes.io/zone: a}}}
- {apiVersion: v1, kind: Node, metadata: {name: n2, labels: {topology.kubernetes.io/zone: a}}}
- {apiVersion: v1, kind: Node, metadata: {name: n3, labels: {topology.kubernetes.io/zone: b}}}
- {apiVersion: v1, kind: Node, metadata: {name: n4, labels: {topology.kubernetes.io/zone: b}}}
- {apiVersion: v1, kind: Node, metadata: {name: n5, labels: {topology.kubernetes.io/zone: c}}}
- {apiVersion: v1, kind: Node, metadata: {name: n6, labels: {topology.kubernetes.io/zone: c}}}
- {apiVersion: keelstone.io/v1alpha1, kind: LocalStorageNode, metadata: {name: n1}, spec: {},
   status: {pools: {LocalStorage_PoolSSD: {freeCapacityBytes: 1099511627776}}}}
- {apiVersion: keelstone.io/v1alpha1, kind: LocalStorageNode, metadata: {name: n2}, spec: {},
   status: {pools: {LocalStorage_PoolSSD: {freeCapacityBytes: 1099511627776}}}}
- {apiVersion: keelstone.io/v1alpha1, kind: LocalStorageNode, metadata: {name: n3}, spec: {},
   status: {pools: {LocalStorage_PoolSSD: {freeCapacityBytes: 1099511627776}}}}
- {apiVersion: keelstone.io/v1alpha1, kind: LocalStorageNode, metadata: {name: n4}, spec: {},
   status: {pools: {LocalStorage_PoolSSD: {freeCapacityBytes: 1099511627776}}}}
- {apiVersion: keelstone.io/v1alpha1, kind: LocalStorageNode, metadata: {name: n5}, spec: {},
   status: {pools: {LocalStorage_PoolSSD: {freeCapacityBytes: 1099511627776}}}}
- {apiVersion: keelstone.io/v1alpha1, kind: LocalStorageNode, metadata: {name: n6}, spec: {},
   status: {pools: {LocalStorage_PoolSSD: {freeCapacityBytes: 1099511627776}}}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: keelstone}, provisioner: csi.keelstone.io,
   volumeBindingMode: WaitForFirstConsumer, parameters: {poolClass: SSD}}
