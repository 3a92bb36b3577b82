//! Finding disks, and claiming only those that are blank and asked for.

use anyhow::Result;
use keelstone_api::{LocalDisk, LocalDiskClaim};
use keelstone_tests::node::Fault;
use keelstone_tests::{Cluster, NODES, disk_claim};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn an_agent_sees_only_the_devices_that_it_is_given() -> Result<()> {
    let c = Cluster::exclusive().await?;
    for node in NODES {
        let given = c.node(node).sh("readlink /run/disks/* | sort", &[]).await?;
        let disks = c.list_json::<LocalDisk>().await?;
        let here =
            disks.iter().map(|disk| &disk["spec"]).filter(|it| it["nodeName"] == node && it["state"] == "Active");
        let mut seen = here.map(|spec| text(&spec["devicePath"])).collect::<Result<Vec<_>>>()?;
        seen.sort();
        assert_eq!(seen.join("\n"), given);
    }
    c.finish().await
}

#[tokio::test]
async fn disks_come_and_go_where_no_udev_daemon_runs() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let disk = c.new_disk("node-2", "41M").await?;
    disk.node.stop_udev().await?;
    disk.node.agent().restart_with(&[], &[]).await?;
    disk.attach(&[]).await?;
    let name = c.discovered(&disk).await?;
    disk.detach().await?;
    c.gone::<LocalDisk>(&name).await?;
    assert_eq!(offer(&c, &disk, &[]).await?, name);
    c.finish().await
}

#[tokio::test]
async fn a_disk_with_any_signature_or_that_cannot_be_read_is_never_offered_or_written() -> Result<()> {
    let c = Cluster::shared().await?;
    let makers = [
        ("ext4", r#"mkfs.ext4 -q "$1""#),
        ("swap", r#"mkswap -q "$1""#),
        ("gpt", r#"echo label:gpt | sfdisk -q "$1""#),
        ("dos", r#"echo , | sfdisk -q "$1""#),
    ];
    let mut disks = Vec::new();
    for (words, make) in makers {
        let disk = c.new_disk("node-1", "42M").await?;
        disk.node.sh(make, &[&disk.file().await?]).await?;
        disk.attach(&[]).await?;
        disks.push((words, disk));
    }
    let flaky = c.new_flaky_disk("node-1", "42M").await?;
    flaky.attach(&[]).await?;
    flaky.fault(Fault::ReadsFail).await?;
    flaky.node.run(&["udevadm", "trigger", "--action=change", &flaky.device().await?]).await?;
    disks.push(("cannot read", flaky));

    for (index, (words, disk)) in disks.iter().enumerate() {
        let (name, before) = (c.discovered(disk).await?, checksum(disk).await?);
        c.wait_json::<LocalDisk>(&name, "to be unusable", |it| it["status"]["claimState"] == "Unusable").await?;
        let claim = c.create(disk_claim(&c.unique(&index.to_string()), "node-1", &[&name])).await?;
        let status = &reason::<LocalDiskClaim>(&c, &claim, "Ready", "NoDisks").await?["status"];
        let verdict = status["disks"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        assert!(text(&verdict["message"])?.contains(words), "{verdict}");
        assert_eq!(checksum(disk).await?, before);
    }
    c.finish().await
}

#[tokio::test]
async fn a_reserved_disk_is_left_alone_and_a_standing_claim_takes_later_ones() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (first, later) = (c.new_disk("node-3", "43M").await?, c.new_disk("node-3", "43M").await?);
    first.attach(&[]).await?;
    let (name, before) = (c.discovered(&first).await?, checksum(&first).await?);
    let description =
        json!({"diskType": "ssd", "capacity": 43 * MIB, "maxCapacity": 43 * MIB, "devicePaths": ["/run/disks/*"]});
    let reserve = json!({"nodeName": "node-3", "owner": " Reserved", "description": description});
    let reserve = c.create(resource("LocalDiskClaim", &c.unique("reserve"), reserve)).await?;
    reason::<LocalDiskClaim>(&c, &reserve, "Ready", "Ready").await?;

    let selector = json!({"matchLabels": {"kubernetes.io/hostname": "node-3"}});
    let take =
        json!({"nodeSelector": selector, "owner": "local-disk-manager", "standing": true, "description": description});
    let take = c.create(resource("LocalDiskClaim", &c.unique("take"), take)).await?;
    reason::<LocalDiskClaim>(&c, &take, "Ready", "NoDisks").await?;
    later.attach(&[]).await?;
    let taken = |it: &Value| it["spec"]["diskRefs"].as_array().map_or(0, Vec::len);
    let claim = c.wait_json::<LocalDiskClaim>(&take, "to take the later disk", |it| taken(it) == 1).await?;
    assert_eq!(claim["spec"]["diskRefs"][0]["name"], c.discovered(&later).await?);
    assert_eq!(c.json::<LocalDisk>(&name).await?["status"]["claimState"], "Reserved");
    assert_eq!(checksum(&first).await?, before);

    c.patch::<LocalDisk>(&name, json!({"spec": {"reserved": false}})).await?;
    c.wait_json::<LocalDiskClaim>(&take, "to take the freed disk", |it| taken(it) == 2).await?;
    c.finish().await
}

#[tokio::test]
async fn a_claim_that_fails_takes_no_later_disk_and_ends_with_its_object() -> Result<()> {
    let c = Cluster::shared().await?;
    let (tiny, later) = (c.new_disk("node-2", "9M").await?, c.new_disk("node-2", "11M").await?);
    tiny.attach(&[]).await?;
    let name = c.discovered(&tiny).await?;
    let description = json!({"devicePaths": [format!("/run/disks/{}", c.unique("*"))]});
    let spec = json!({"nodeName": "node-2", "owner": "local-disk-manager", "description": description});
    let claim = c.create(resource("LocalDiskClaim", &c.unique("claim"), spec)).await?;
    c.event::<LocalDisk>(&name, &["ClaimFailed", "too small"]).await?;
    reason::<LocalDiskClaim>(&c, &claim, "Ready", "Claiming").await?;

    later.attach(&[]).await?;
    let is_passed_over = |it: &Value| it["status"]["disks"].to_string().contains("is not standing");
    c.wait_json::<LocalDiskClaim>(&claim, "to pass the later disk over", is_passed_over).await?;
    c.remove::<LocalDiskClaim>(&claim).await?;
    let is_free = |it: &Value| it["spec"]["config"].is_null() && it["status"]["claimState"] == "Available";
    c.wait_json::<LocalDisk>(&name, "to be free of the order", is_free).await?;
    c.finish().await
}

#[tokio::test]
async fn a_claim_with_wipe_zeroes_a_disk_that_cannot_discard_and_a_drain_releases_it() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let disk = c.new_flaky_disk("node-1", "44M").await?;
    let file = disk.file().await?;
    // Past the ends, which are zeroed in any case.
    disk.node.sh(r#"printf former-owner | dd of="$1" bs=1M seek=20 conv=notrunc,fsync"#, &[&file]).await?;
    let traces = async || disk.node.sh(r#"grep -ac former-owner "$1" || true"#, &[&file]).await;
    disk.attach(&[]).await?;
    let name = c.discovered(&disk).await?;
    assert_eq!(traces().await?, "1");
    let mut claim = disk_claim(&c.unique("wipe"), "node-1", &[&name]);
    claim["spec"]["wipe"] = json!(true);
    reason::<LocalDiskClaim>(&c, &c.create(claim).await?, "Ready", "Ready").await?;
    reason::<LocalDisk>(&c, &name, "Ready", "Ready").await?;
    assert_eq!(traces().await?, "0");

    c.patch::<LocalDisk>(&name, json!({"spec": {"drain": true}})).await?;
    c.wait_json::<LocalDisk>(&name, "to be released", |it| it["status"]["claimState"] == "Released").await?;
    c.finish().await
}
