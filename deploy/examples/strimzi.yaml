# For Strimzi: the brokers or controllers of one node pool get a node each, and prefer different failure domains.
# Apply it before the Kafka, and set the class of the pool's storage to keelstone.
apiVersion: keelstone.io/v1alpha1
kind: VolumePolicy
metadata: {name: strimzi}
spec:
  autoApply:
    matchLabels: {strimzi.io/kind: Kafka, strimzi.io/component-type: kafka}
  template:
    rules:
    - name: pool-host
      type: Apart
      same: [strimzi.io/cluster, strimzi.io/pool-name]
    - name: pool-domain
      type: Apart
      same: [strimzi.io/cluster, strimzi.io/pool-name]
      over: failureDomain
      required: false
