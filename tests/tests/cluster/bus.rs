//! Messages that must be dropped.

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use keelstone_api::LocalVolume;
use keelstone_model::{NodeName, limits};
use keelstone_proto::bus::{down_subject, up_subject};
use keelstone_tests::{Cluster, PATIENCE, claim, eventually};

use crate::support::*;

#[tokio::test]
async fn malformed_oversized_and_stale_messages_are_dropped_and_counted() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (nats, node) = (c.nats_client().await?, "node-1".parse::<NodeName>()?);
    let mut orders = nats.subscribe(down_subject(&node, "order")).await?;
    let mut heartbeats = nats.subscribe(up_subject(&node, "heartbeat")).await?;
    let heartbeat = heartbeats.next().await.context("no heartbeat")?;
    c.create(claim("data", "8Mi").on("node-1")).await?;
    let (first_order, volume) = (orders.next().await.context("no order")?, c.bound("data").await?);
    state::<LocalVolume>(&c, &volume, "Ready").await?;
    c.clear_claims().await?;

    let dropped = async |reason| -> Result<[f64; 2]> {
        let metrics = [c.node("node-1").metrics().await?, c.controller_metrics().await?];
        Ok(metrics.map(|it| it.sum("keelstone_bus_dropped_total", &[("reason", reason)]).unwrap_or(0.0)))
    };
    let (garbage, huge) = (vec![0xff; 40], vec![0; limits::MESSAGE_BYTES + 1]);
    for (reason, payloads) in [
        ("malformed", [garbage.clone().into(), garbage.into()]),
        ("oversized", [huge.clone().into(), huge.into()]),
        ("stale", [first_order.payload, heartbeat.payload]),
    ] {
        let before = dropped(reason).await?;
        for (subject, payload) in [first_order.subject.clone(), heartbeat.subject.clone()].into_iter().zip(payloads) {
            nats.publish(subject, payload).await?;
        }
        eventually(&format!("both ends to count a {reason} message"), PATIENCE, async || {
            let after = dropped(reason).await?;
            ensure!(after == before.map(|count| count + 1.0), "the counts went from {before:?} to {after:?}");
            Ok(())
        })
        .await?;
    }
    // The replayed order met the tombstone, and made nothing.
    assert_nothing_is_left(&c).await?;
    c.finish().await
}
