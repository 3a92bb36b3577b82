# For the Altinity ClickHouse operator: the replicas of one shard get a node each and prefer different failure domains,
# and an installation spreads over the nodes. Apply it first, and give the volumeClaimTemplates the class keelstone.
apiVersion: keelstone.io/v1alpha1
kind: VolumePolicy
metadata: {name: altinity}
spec:
  autoApply:
    matchLabels: {clickhouse.altinity.com/app: chop}
  template:
    rules:
    - name: shard-host
      type: Apart
      same: [clickhouse.altinity.com/chi, clickhouse.altinity.com/cluster, clickhouse.altinity.com/shard]
    - name: shard-domain
      type: Apart
      same: [clickhouse.altinity.com/chi, clickhouse.altinity.com/cluster, clickhouse.altinity.com/shard]
      over: failureDomain
      required: false
    - name: installation-host
      type: Apart
      same: [clickhouse.altinity.com/chi]
      required: false
