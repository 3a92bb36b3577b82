//! Thin pools that are full, promise more than they have, or lose power.

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use keelstone_api::LocalStorageNode;
use keelstone_model::Bytes;
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::{Cluster, class};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn cap_8_cap_9_a_thin_pool_that_has_the_whole_group_is_used_again_and_closes_before_it_is_full() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    g.add_to_pool("a", "SSD", "128M").await?;
    // A claim that finds no room here would be steered to another test's guest.
    let mut class = class(&c.unique("thin"), &[("poolClass", "SSD"), ("thin", "true")]).allowed_nodes(&[&g.node]);
    class.0["allowVolumeExpansion"] = json!(true);
    let class = c.create(class).await?;
    let pool =
        g.wait_for_pool("SSD", "with thin room", |pool| pool["thinPool"]["freeCapacityBytes"].as_u64() > Some(0));
    let all = pool.await?["thinPool"]["freeCapacityBytes"].as_u64().map(Bytes).unwrap_or_default();
    let all = all.round_down(Bytes::mib(4)).to_quantity();
    for name in ["first", "again"] {
        g.provision(block(name, &all, &class)).await?.delete().await?;
    }

    let settings = json!({"overProvisionRatio": "4", "dataThreshold": 50});
    c.patch::<LocalStorageNode>(&g.node, json!({"spec": {"thinPool": settings}})).await?;
    let (kept, sum) = filled(g, block("kept", "16Mi", &class)).await?;
    let (greedy, _) = filled(g, block("greedy", "200Mi", &class)).await?;
    g.sh(r#"dd if=/dev/zero of="$1" bs=1M count=72 oflag=direct status=none"#, &[&greedy.path()]).await?;
    c.event::<LocalStorageNode>(&g.node, &["Warning", "ThinPoolFull"]).await?;
    let full = [
        ("thin_pool_open", 0, 0),
        ("thin_pool_data_used_percent", 65, 90),
        ("thin_pool_data_bytes", 88 << 20, 108 << 20),
    ];
    measures(g, ("pool", "SSD"), &full).await?;
    c.create(block("late", "16Mi", &class).on(&g.node)).await?;
    c.event::<PersistentVolumeClaim>("late", &["Unplaceable"]).await?;
    c.remove::<PersistentVolumeClaim>("late").await?;

    kept.ask_for(Bytes::mib(20)).await?;
    kept.finish_growing(Bytes::mib(20)).await?;
    remove(&[&greedy]).await?;
    g.wait_for_pool("SSD", "open", |pool| pool["thinPool"]["freeCapacityBytes"].as_u64() > Some(0)).await?;
    g.provision(block("later", "16Mi", &class)).await?;
    measures(g, ("pool", "SSD"), &[("thin_pool_open", 1, 1), ("thin_pool_metadata_used_percent", 6, 30)]).await?;

    // The kernel counts the tenth of the metadata space that it reserves as used.
    c.patch::<LocalStorageNode>(&g.node, json!({"spec": {"thinPool": {"metadataThreshold": 5}}})).await?;
    shows::<LocalStorageNode>(c, &g.node, "over 5% of its metadata space").await?;
    g.wait_for_pool("SSD", "closed", |pool| pool["thinPool"]["freeCapacityBytes"].as_u64().unwrap_or(0) == 0).await?;
    kept.assert_holds(&sum).await
}

#[tokio::test]
async fn a_thin_pool_that_lost_power_in_a_discard_starts_again() -> Result<()> {
    // The kernel counts unmapped blocks as used until the disk has discarded them. Reading the status stores that count.
    const BEGIN_DISCARD: &str = r#"modprobe dm_delay
        data=$(basename /dev/mapper/*keelstone_thin_tdata)
        dmsetup table "$data" | while read -r start size _ disk offset; do
            echo "$start $size delay $disk $offset 0 $disk $offset 3600000 $disk $offset 0"
        done | dmsetup reload "$data"
        dmsetup resume "$data"
        blkdiscard --force "$1" &>/dev/null &
        until [[ $(dmsetup status "$2") == *" thin 0 "* ]]; do sleep 0.1; done
        dmsetup status"#;
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(Backend::Thin, &[]).await?;
    let (kept, sum) = filled(g, block("kept", "16Mi", &class)).await?;
    let (discarded, _) = filled(g, block("discarded", "16Mi", &class)).await?;
    g.sh(BEGIN_DISCARD, &[&discarded.path(), &mapped_name(&discarded).await?]).await?;
    g.cut_power().await?;
    g.power_on().await?;
    kept.mount().await?;
    kept.assert_holds(&sum).await
}
