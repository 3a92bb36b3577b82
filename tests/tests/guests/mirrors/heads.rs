//! The head fails, or is thought to have.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use keelstone_api::LocalVolume;
use keelstone_model::Standing;
use keelstone_tests::guest::{App, Guest, Outage, PATIENCE, Scribe};
use tokio::time::{sleep, timeout};

use super::support::*;
use crate::support::{keelstone, keelstone_refuses};

async fn fail_over<'a>(app: &mut App<'a>, to: &'a Guest<'a>, outage: Option<Outage<'_>>) -> Result<()> {
    if let Some(outage) = outage {
        stays_put(app).await?;
        outage.end().await?;
    }
    app.is_evicted().await?;
    app.start_on(to).await?;
    app.assert_kept_by(&[to]).await
}

pub async fn repl_1_repl_3_the_head_loses_power(app: &mut App<'_>, down: Down) -> Result<()> {
    let (old, new) = pair(app);
    let outage = down.begin(new).await?;
    old.cut_power().await?;
    let _writer = app.take_writer()?;
    fail_over(app, new, outage).await?;
    old.power_on().await?;
    app.volume.on(old).unmount().await?;
    app.settles().await
}

pub async fn a_partitioned_head_keeps_writing(app: &mut App<'_>, down: Down) -> Result<()> {
    let (old, new) = pair(app);
    let outage = down.begin(new).await?;
    old.cut_off(&[new]).await?;
    let writer = app.take_writer()?;
    fail_over(app, new, outage).await?;
    writer.is_held_for(A_WHILE).await?;
    old.isolate(&[]).await?;
    writer.fails().await?;
    app.volume.on(old).unmount().await?;
    app.settles().await
}

/// This rests on the keep-alive, which therefore has its default here.
pub async fn a_partitioned_head_only_reads(app: &mut App<'_>) -> Result<()> {
    let (old, new) = pair(app);
    app.stop().await?;
    app.volume.is_detached().await?;
    app.rig.notice_within(Some(2)).await?;
    app.mount_on(old).await?;
    app.volume.is_in_sync_on(&[old, new]).await?;
    let (mut reader, last_begun) = (Scribe::open(old, &app.target()).await?, Cell::new(None));
    let reading = async {
        loop {
            let begun = Instant::now();
            if reader.read(0, 1).await.is_err() {
                return reader.close().await;
            }
            last_begun.set(Some(begun));
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::try_join!(async { timeout(PATIENCE, reading).await? }, async {
        old.cut_off(&[new]).await?;
        fail_over(app, new, None).await?;
        old.isolate(&[]).await
    })?;
    let (read, written) = (last_begun.get(), app.writer()?.first_answer());
    ensure!(read.is_some() && read < written, "the old head read at {read:?}, and the new wrote at {written:?}");
    app.volume.on(old).unmount().await?;
    app.rig.notice_within(None).await?;
    app.settles().await
}

/// Its kubelet has stopped, and its pod was deleted by force.
pub async fn repl_2_a_head_whose_pod_is_gone_keeps_writing(app: &mut App<'_>) -> Result<()> {
    let ((old, new), writer) = (pair(app), app.take_writer()?);
    app.delete_pod().await?;
    app.start_on(new).await?;
    writer.fails().await?;
    app.volume.on(old).unmount().await?;
    app.settles().await
}

/// Waits until the volume names the node that it waits for, while another is trying to mount it.
async fn waits_for(app: &App<'_>, absent: &Guest<'_>, asker: &Guest<'_>) -> Result<()> {
    let names_it = |it: &serde_json::Value| {
        let mut conditions = it["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == "Ready" && it["status"] != "True" && it.to_string().contains(&absent.node))
    };
    let told = async {
        app.rig.cluster.wait_json::<LocalVolume>(&app.volume.name, "to say what it waits for", names_it).await?;
        stays_put(app).await
    };
    let volume = app.volume.on(asker);
    tokio::select! {
        mounted = volume.mount() => bail!("mounting it without a copy in sync ended: {mounted:?}"),
        told = told => told,
    }
}

pub async fn the_head_loses_power_while_it_fills_the_only_other_copy(app: &mut App<'_>) -> Result<()> {
    let (head, copy) = pair(app);
    fill_slowly(app, copy).await?;
    head.cut_power().await?;
    let _writer = app.take_writer()?;
    copy.throttle(0).await?;
    waits_for(app, head, copy).await?;
    keelstone_refuses(&["promote", &app.volume.name, "--node", &copy.node, "--force"], &["filled"]).await?;
    app.volume.on(copy).unmount().await?;
    head.power_on().await?;
    app.delete_pod().await?;
    app.start_on(head).await?;
    app.settles().await
}

pub async fn a_stale_copy_is_promoted(app: &mut App<'_>) -> Result<()> {
    let ((old, new), common) = (pair(app), app.acks.frozen());
    new.cut_off(&[old]).await?;
    app.volume.becomes(new, Standing::Stale).await?;
    app.advances().await?;
    app.rest().await?;
    old.cut_off(&[new]).await?;
    new.isolate(&[]).await?;
    waits_for(app, old, new).await?;

    keelstone(&["promote", &app.volume.name, "--node", &new.node, "--force", "--yes"]).await?;
    app.is_evicted().await?;
    app.mount_on(new).await?;
    ensure!(!app.acks.missing(new, &app.target()).await?.is_empty(), "the copy was not stale");
    app.acks = common;
    old.isolate(&[]).await?;
    app.volume.on(old).unmount().await?;
    app.stop_and_compare(&[old, new]).await?;
    app.start_on(new).await
}
