# The claims that Strimzi makes for the Kafka "stream", whose node pool "brokers" has 3 nodes with one JBOD volume.
# They are for planning: in a cluster, the operator makes them. From the folder above:
#   keelstone plan --offline -f cluster.yaml -f strimzi.yaml -f claims/strimzi.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-0-stream-brokers-0
  namespace: kafka
  labels:
    app.kubernetes.io/instance: stream
    app.kubernetes.io/managed-by: strimzi-cluster-operator
    app.kubernetes.io/name: kafka
    app.kubernetes.io/part-of: strimzi-stream
    strimzi.io/cluster: stream
    strimzi.io/component-type: kafka
    strimzi.io/kind: Kafka
    strimzi.io/name: stream-kafka
    strimzi.io/pool-name: brokers
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-0-stream-brokers-1
  namespace: kafka
  labels:
    app.kubernetes.io/instance: stream
    app.kubernetes.io/managed-by: strimzi-cluster-operator
    app.kubernetes.io/name: kafka
    app.kubernetes.io/part-of: strimzi-stream
    strimzi.io/cluster: stream
    strimzi.io/component-type: kafka
    strimzi.io/kind: Kafka
    strimzi.io/name: stream-kafka
    strimzi.io/pool-name: brokers
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-0-stream-brokers-2
  namespace: kafka
  labels:
    app.kubernetes.io/instance: stream
    app.kubernetes.io/managed-by: strimzi-cluster-operator
    app.kubernetes.io/name: kafka
    app.kubernetes.io/part-of: strimzi-stream
    strimzi.io/cluster: stream
    strimzi.io/component-type: kafka
    strimzi.io/kind: Kafka
    strimzi.io/name: stream-kafka
    strimzi.io/pool-name: brokers
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
