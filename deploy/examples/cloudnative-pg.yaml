# For CloudNativePG: the instances of one Cluster get a node each, and prefer different failure domains.
# Apply it before the Cluster, and set the Cluster's storage.storageClass to keelstone.
# The rules compare only data claims, so a claim for WAL or a tablespace can join an instance later.
apiVersion: keelstone.io/v1alpha1
kind: VolumePolicy
metadata: {name: cloudnative-pg}
spec:
  autoApply:
    matchLabels: {cnpg.io/pvcRole: PG_DATA}
  template:
    rules:
    - name: instance-host
      type: Apart
      same: [cnpg.io/cluster, cnpg.io/pvcRole]
    - name: instance-domain
      type: Apart
      same: [cnpg.io/cluster, cnpg.io/pvcRole]
      over: failureDomain
      required: false
