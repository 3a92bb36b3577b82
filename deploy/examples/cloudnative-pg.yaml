# For CloudNativePG: the instances of one Cluster get a node each, and prefer different failure domains.
# Apply it before the Cluster, and set the Cluster's storage.storageClass to keelstone.
apiVersion: keelstone.io/v1alpha1
kind: VolumePolicy
metadata: {name: cloudnative-pg}
spec:
  autoApply:
    matchExpressions: [{key: cnpg.io/cluster, operator: Exists}]
  template:
    rules:
    - {name: instance-host, type: Apart, same: [cnpg.io/cluster]}
    - {name: instance-domain, type: Apart, same: [cnpg.io/cluster], over: failureDomain, required: false}
