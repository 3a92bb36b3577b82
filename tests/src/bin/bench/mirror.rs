//! `make bench ONLY=mirror`: what failing over and catching up cost and lose, and what mirroring costs, in two guests.

use std::num::NonZero;
use std::time::Instant;

use anyhow::{Context, Result};
use keelstone_model::{Bytes, Standing};
use keelstone_tests::claim;
use keelstone_tests::guest::{App, Backend, Guest, Rig, Volume};

use crate::fio;
use crate::report::{Report, Target, Timings};

const FAILOVERS: &str = "20";

/// The two halves of a mirror made by hand. A guarded one has Keelstone's padding and multipath node too.
const EXPORT: &str = r#"name=$1 disk=$2
    if [[ $name == guarded ]]; then
        size=$(blockdev --getsz "$disk")
        printf '%s\n' "0 2048 zero" "2048 $size linear $disk 0" "$((2048 + size)) 2048 zero" | dmsetup create padded
        disk=/dev/mapper/padded
    fi
    cd /sys/kernel/config/nvmet
    subsystem=$PWD/subsystems/$name port=ports/$4
    mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
    echo 1 >"$subsystem/attr_allow_any_host"
    echo -n "$disk" >"$subsystem/namespaces/1/device_path"; echo 1 >"$subsystem/namespaces/1/enable"
    echo tcp >"$port/addr_trtype"; echo ipv4 >"$port/addr_adrfam"
    echo "$3" >"$port/addr_traddr"; echo "$4" >"$port/addr_trsvcid"
    ln -s "$subsystem" "$port/subsystems/""#;
const ASSEMBLE: &str = r#"name=$1 offset=0
    echo "transport=tcp,traddr=$3,trsvcid=$4,nqn=$name,keep_alive_tmo=30" >/dev/nvme-fabrics
    subsystem=$(dirname "$(grep -lx "$name" /sys/class/nvme-subsystem/*/subsysnqn)")
    until disk=/dev/$(basename "$subsystem"/nvme*n1); [[ -b $disk ]]; do sleep 0.1; done
    if [[ $name == guarded ]]; then
        dmsetup create leg --table "0 $(blockdev --getsz "$disk") multipath 2 queue_mode bio 0 1 1 round-robin 0 1 0 $disk"
        disk=/dev/mapper/leg offset=2048
    fi
    dmsetup create "$name" --table "0 $(blockdev --getsz "$2") mirror core 2 2048 nosync 2 $2 0 $disk $offset 1 handle_errors""#;

pub async fn run() -> Result<Report> {
    let mut report = Report::default();
    Rig::run::<2, _>(Backend::Thick, async |rig| speed(rig, &mut report).await).await?;
    Rig::run::<2, _>(Backend::File, async |rig| {
        catching_up(rig, &mut report).await?;
        failovers(rig, &mut report).await
    })
    .await?;
    Ok(report)
}

async fn mounted<'a>(rig: &Rig<'_>, guest: &'a Guest<'a>, name: &str, size: &str, copies: usize) -> Result<Volume<'a>> {
    let volume = guest.provision(claim(name, size).class(&rig.class(copies, &[]).await?).block()).await?;
    volume.mount().await.map(|()| volume)
}

async fn speed<'a>(rig: &'a Rig<'a>, report: &mut Report) -> Result<()> {
    let (head, peer) = (&rig.guests[0], &rig.guests[1]);
    let ours = mounted(rig, head, "mirrored", "128Mi", 2).await?.path();
    let raw = mounted(rig, head, "raw", "128Mi", 1).await?;
    let far = mounted(rig, peer, "far", "128Mi", 1).await?;
    let run = async |argv: &[&str]| head.run(argv).await;
    for (figure, patterns) in [(("read_vs_raw", Some(0.9)), fio::READS), (("write_vs_raw", None), fio::WRITES)] {
        rig.note(figure.0);
        fio::compare_in(patterns, report, figure, run, [(&ours, 0), (&raw.path(), 0)]).await?;
    }

    tokio::try_join!(raw.unmount(), far.unmount())?;
    let (near, far) = (raw.copy_on(head).await?, far.copy_on(peer).await?);
    for (figure, name, port) in
        [(("write_vs_manual", Some(0.95)), "bare", "4420"), (("write_vs_manual_with_guards", None), "guarded", "4421")]
    {
        rig.note(figure.0);
        peer.sh(EXPORT, &[name, &far, &peer.ip(), port]).await?;
        head.sh(ASSEMBLE, &[name, &near, &peer.ip(), port]).await?;
        fio::compare_in(fio::WRITES, report, figure, run, [(&ours, 0), (&format!("/dev/mapper/{name}"), 0)]).await?;
    }
    Ok(())
}

async fn catching_up<'a>(rig: &'a Rig<'a>, report: &mut Report) -> Result<()> {
    const FILL: &str = r#"head -c 1M /dev/urandom >/tmp/run
        dd if=<(for _ in {1..200}; do echo /tmp/run; done | xargs cat) of="$1" bs=1M iflag=fullblock oflag=direct conv=fsync"#;
    // Neither run begins where a region does.
    const CHANGE: &str = r#"for at in 30004K 150500K; do
        dd if=/dev/urandom of="$1" bs=1M count=1 seek=$at oflag=direct,seek_bytes conv=fsync; done"#;
    rig.note("catch_up_vs_changed");
    let (head, peer, missed) = (&rig.guests[0], &rig.guests[1], Bytes::mib(2).0);
    let volume = mounted(rig, head, "behind", "200Mi", 2).await?;
    head.sh(FILL, &[&volume.path()]).await?;
    peer.cut_off(&[head]).await?;
    head.sh(CHANGE, &[&volume.path()]).await?;
    volume.becomes(peer, Standing::Stale).await?;

    let received =
        async || anyhow::Ok(peer.run(&["cat", "/sys/class/net/eth0/statistics/rx_bytes"]).await?.parse::<u64>()?);
    let before = received().await?;
    peer.isolate(&[]).await?;
    volume.is_in_sync_on(&[head, peer]).await?;
    let sent = received().await? - before;
    volume.assert_equal_on(&[head, peer]).await?;
    let detail = format!("{sent} bytes received by its node, for {missed} missed");
    report.figure("catch_up_vs_changed", sent as f64 / missed as f64, Some(Target::AtMost(10.0)), detail);
    volume.unmount().await?;
    volume.delete().await
}

/// The milliseconds from `start` to the first write that is acknowledged on the other guest.
async fn resume(app: &mut App<'_>, start: Instant) -> Result<f64> {
    app.mount_on(app.others()[0]).await?;
    app.write().await?;
    Ok((app.writer()?.first_answer().context("nothing was written")? - start).as_secs_f64() * 1000.0)
}

async fn failovers<'a>(rig: &'a Rig<'a>, report: &mut Report) -> Result<()> {
    let (mut app, mut timings, mut detections, mut lost) =
        (rig.running("data", 2, &[]).await?, Timings::default(), Vec::new(), 0);
    for round in 1..=std::env::var("FAILOVERS").as_deref().unwrap_or(FAILOVERS).parse::<NonZero<usize>>()?.get() {
        let start = Instant::now();
        app.stop().await?;
        timings.floor.push(resume(&mut app, start).await?);

        let (old, _writer) = (app.head(), app.take_writer()?);
        old.cut_power().await?;
        let cut = Instant::now();
        app.is_evicted().await?;
        detections.push(cut.elapsed().as_secs_f64() * 1000.0);
        timings.keelstone.push(resume(&mut app, Instant::now()).await?);
        lost += app.acks.missing(app.head(), &app.target()).await?.len();

        old.power_on().await?;
        app.volume.on(old).unmount().await?;
        app.volume.is_in_sync_on(&rig.all()).await?;
        lost += app.acks.missing(old, &app.volume.copy_on(old).await?).await?.len();
        let times = [&timings.floor, &detections, &timings.keelstone].map(|it| it[round - 1].round());
        rig.note(&format!("round {round}: {lost} lost; ms to move, to detect and to fail over: {times:?}"));
    }
    app.rest().await?;
    app.acks.assert_unbroken()?;
    report.figure("lost_writes", lost as f64, Some(Target::AtMost(0.0)), format!("of {} writes", app.acks.count()));
    report.figure("failovers", detections.len() as f64, Some(Target::AtLeast(20.0)), "power cuts under load".into());
    report.ratio("failover_vs_clean_move", &timings, 1.5);
    let detection = crate::report::median(&detections);
    report.figure("detection_ms", detection, None, "from the power cut to the pod's deletion; the median".into());
    Ok(())
}
