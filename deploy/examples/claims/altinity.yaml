# The claims of the ClickHouseInstallation "metrics", whose cluster "main" has 2 shards of 2 replicas.
# They are for planning: in a cluster, the operator makes them. From the folder above:
#   keelstone plan --offline -f cluster.yaml -f altinity.yaml -f claims/altinity.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-chi-metrics-main-0-0-0
  namespace: clickhouse
  labels:
    clickhouse.altinity.com/app: chop
    clickhouse.altinity.com/chi: metrics
    clickhouse.altinity.com/cluster: main
    clickhouse.altinity.com/namespace: clickhouse
    clickhouse.altinity.com/replica: "0"
    clickhouse.altinity.com/shard: "0"
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 40Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-chi-metrics-main-0-1-0
  namespace: clickhouse
  labels:
    clickhouse.altinity.com/app: chop
    clickhouse.altinity.com/chi: metrics
    clickhouse.altinity.com/cluster: main
    clickhouse.altinity.com/namespace: clickhouse
    clickhouse.altinity.com/replica: "1"
    clickhouse.altinity.com/shard: "0"
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 40Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-chi-metrics-main-1-0-0
  namespace: clickhouse
  labels:
    clickhouse.altinity.com/app: chop
    clickhouse.altinity.com/chi: metrics
    clickhouse.altinity.com/cluster: main
    clickhouse.altinity.com/namespace: clickhouse
    clickhouse.altinity.com/replica: "0"
    clickhouse.altinity.com/shard: "1"
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 40Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-chi-metrics-main-1-1-0
  namespace: clickhouse
  labels:
    clickhouse.altinity.com/app: chop
    clickhouse.altinity.com/chi: metrics
    clickhouse.altinity.com/cluster: main
    clickhouse.altinity.com/namespace: clickhouse
    clickhouse.altinity.com/replica: "1"
    clickhouse.altinity.com/shard: "1"
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 40Gi}}}
