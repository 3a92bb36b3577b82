# The claims that CloudNativePG makes for the Cluster "accounts" with 3 instances.
# They are for planning: in a cluster, the operator makes them. From the folder above:
#   keelstone plan --offline -f cluster.yaml -f cloudnative-pg.yaml -f claims/cloudnative-pg.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: accounts-1
  namespace: postgres
  labels:
    app.kubernetes.io/component: database
    app.kubernetes.io/managed-by: cloudnative-pg
    app.kubernetes.io/name: postgresql
    cnpg.io/cluster: accounts
    cnpg.io/instanceName: accounts-1
    cnpg.io/pvcRole: PG_DATA
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: accounts-2
  namespace: postgres
  labels:
    app.kubernetes.io/component: database
    app.kubernetes.io/managed-by: cloudnative-pg
    app.kubernetes.io/name: postgresql
    cnpg.io/cluster: accounts
    cnpg.io/instanceName: accounts-2
    cnpg.io/pvcRole: PG_DATA
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: accounts-3
  namespace: postgres
  labels:
    app.kubernetes.io/component: database
    app.kubernetes.io/managed-by: cloudnative-pg
    app.kubernetes.io/name: postgresql
    cnpg.io/cluster: accounts
    cnpg.io/instanceName: accounts-3
    cnpg.io/pvcRole: PG_DATA
spec: {storageClassName: keelstone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
