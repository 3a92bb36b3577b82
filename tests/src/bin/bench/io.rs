//! `make bench ONLY=io`: what a volume costs over what is under it, in a guest.

use std::time::Instant;

use anyhow::Result;
use keelstone_api::LocalVolume;
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::{Cluster, claim};
use serde_json::json;

use crate::fio;
use crate::report::{Report, Target, Timings};

const CREATES: usize = 7;

pub async fn run() -> Result<Report> {
    let mut report = Report::default();
    let cluster = Cluster::of_guests().await?;
    let guest = Guest::start(&cluster).await?;
    file_pool(&guest, &mut report).await?;
    guest.add_to_pool("a", "SSD", "2G").await?;
    lvm(&guest, &mut report).await?;
    limits(&guest, &mut report).await?;
    creation(&guest, &mut report).await?;
    Ok(report)
}

async fn file_pool(guest: &Guest<'_>, report: &mut Report) -> Result<()> {
    let class = guest.class(Backend::File, &[]).await?;
    let volume = guest.provision(claim("file", "128Mi").class(&class).block()).await?;
    volume.mount().await?;
    let sides = [(&*volume.path(), 0), ("/var/lib/node/raw", 0)];
    fio::compare(report, ("file_pool_vs_raw", 0.8), async |argv| guest.run(argv).await, sides).await
}

async fn lvm(guest: &Guest<'_>, report: &mut Report) -> Result<()> {
    let volume =
        guest.provision(claim("data", "128Mi").class(&guest.class(Backend::Thick, &[]).await?).block()).await?;
    volume.mount().await?;
    // The raw side is the volume's own sectors on its disk. It is the pool's only volume, and in one piece.
    const START: &str = r#"read -r _ _ _ _ partition start < <(dmsetup table | grep '^keelstone--')
        echo $(((start + $(<"/sys/dev/block/$partition/start")) * 512))"#;
    let (disk, start) = (guest.device(&guest.discovered("a").await?).await?, guest.sh(START, &[]).await?.parse()?);
    let sides = [(&*volume.path(), 0), (&*disk, start)];
    fio::compare(report, ("lvm_vs_raw", 0.95), async |argv| guest.run(argv).await, sides).await
}

async fn limits(guest: &Guest<'_>, report: &mut Report) -> Result<()> {
    let parameters = [("provision-iops-on-creation", "200"), ("provision-throughput-on-creation", "16Mi")];
    let class = guest.class(Backend::Thick, &parameters).await?;
    let volume = guest.provision(claim("limited", "128Mi").class(&class).block()).await?;
    volume.mount().await?;
    const IN_POD: &str =
        r#"mkdir -p /sys/fs/cgroup/kubepods/pod; echo $$ >/sys/fs/cgroup/kubepods/pod/cgroup.procs; exec "$@""#;
    let (mut worst, mut details) = (0.0_f64, Vec::new());
    let (small, large) = (200.0 * 4096.0, f64::from(16 << 20));
    for (mode, size, limit) in
        [("randread", "4k", small), ("randwrite", "4k", small), ("read", "1m", large), ("write", "1m", large)]
    {
        let ratio =
            fio::steady_rate(async |argv| guest.sh(IN_POD, argv).await, &volume.path(), (mode, size)).await? / limit;
        worst = worst.max((ratio - 1.0).abs());
        details.push(format!("{mode} {ratio:.2}"));
    }
    report.figure("limit_error", worst, Some(Target::AtMost(0.1)), details.join(", "));
    Ok(())
}

/// From storing a LocalVolume to seeing it Ready, which is a little more than from order to report.
async fn create(guest: &Guest<'_>, number: usize) -> Result<f64> {
    let (cluster, name) = (guest.cluster, guest.cluster.unique(&number.to_string()));
    let spec = json!({
        "requiredCapacityBytes": 4 << 20, "poolName": "LocalStorage_PoolSSD", "replicaNumber": 1,
        "accessibility": {"nodes": [guest.node]},
    });
    let volume =
        json!({"apiVersion": "keelstone.io/v1alpha1", "kind": "LocalVolume", "metadata": {"name": name}, "spec": spec});
    let (volume, start) = (serde_json::from_value(volume)?, Instant::now());
    cluster.api::<LocalVolume>().create(&Default::default(), &volume).await?;
    cluster.wait_json::<LocalVolume>(&name, "to be Ready", |it| it["status"]["state"] == "Ready").await?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

async fn creation(guest: &Guest<'_>, report: &mut Report) -> Result<()> {
    const BARE: &str = r#"start=${EPOCHREALTIME/./}; lvm lvcreate --yes --size 4m --name bare "$1" &>/dev/null
        echo $((${EPOCHREALTIME/./} - start)); lvm lvremove --yes "$1/bare" &>/dev/null"#;
    let group = guest.run(&["lvm", "vgs", "--noheadings", "--options=vg_name"]).await?;
    let (mut made, mut ratios) = (0, Vec::new());
    for (name, count) in [("lvm_create_vs_lvcreate", 20), ("lvm_create_vs_lvcreate_at_200", 200)] {
        let mut timings = Timings::default();
        for number in made..count + CREATES {
            let took = create(guest, number).await?;
            if number >= count {
                timings.keelstone.push(took);
                timings.floor.push(guest.sh(BARE, &[group.trim()]).await?.parse::<f64>()? / 1000.0);
            }
        }
        made = count + CREATES;
        ratios.push(report.ratio(name, &timings, 1.3));
    }
    report.figure(
        "lvm_create_cost_10x",
        ratios[1] / ratios[0],
        Some(Target::AtMost(1.5)),
        "200 volumes over 20".into(),
    );
    Ok(())
}
