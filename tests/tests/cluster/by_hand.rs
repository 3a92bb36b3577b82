//! Volumes written by hand, with no claim.

use anyhow::Result;
use keelstone_api::{LocalDiskVolume, LocalStorageNode, LocalVolume};
use keelstone_tests::Cluster;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_local_volume_is_mounted_on_its_host_and_follows_its_spec() -> Result<()> {
    let c = Cluster::shared().await?;
    let (node, name) = (c.node("node-2"), c.unique("host"));
    let spec = json!({
        "requiredCapacityBytes": 300 * MIB, "poolName": "localstorage_poolfile",
        "accessibility": {"nodes": [" Node-2"]}, "hostMount": {"fsType": "XFS", "options": ["noatime"]},
    });
    c.create(resource("LocalVolume", &name, spec)).await?;
    let path = format!("/var/lib/keelstone/mounts/{name}");
    let mount = &state::<LocalVolume>(&c, &name, "Ready").await?["status"]["mountPoints"][0];
    assert_eq!(json!([mount["targetPath"], mount["fsTye"], mount["phase"]]), json!([path, "xfs", "Mounted"]));
    assert!(node.run(&["findmnt", "-no", "OPTIONS", &path]).await?.contains("noatime"));
    node.sh(r#"echo kept >"$1/file""#, &[&path]).await?;

    c.patch::<LocalVolume>(&name, json!({"spec": {"hostMount": {"options": ["ro"]}}})).await?;
    let has_options = |it: &Value| it["status"]["mountPoints"][0]["mountOptions"] == json!(["ro"]);
    c.wait_json::<LocalVolume>(&name, "to be mounted anew", has_options).await?;
    assert_eq!(node.run(&["cat", &format!("{path}/file")]).await?, "kept");
    assert!(node.run(&["touch", &format!("{path}/other")]).await.is_err());

    let image = image(&c, &name).await?;
    c.patch::<LocalVolume>(&name, json!({"spec": {"delete": true}})).await?;
    c.gone::<LocalVolume>(&name).await?;
    node.sh(r#"[[ ! -e $1 && ! -e $2 ]]"#, &[&path, &image]).await?;
    c.finish().await
}

#[tokio::test]
async fn a_local_disk_volume_takes_the_smallest_disk_that_fits() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let mut disks = Vec::new();
    for size in ["90M", "30M", "60M"] {
        disks.push(offer(&c, &c.new_disk("node-1", size).await?, &[]).await?);
    }
    let spec = json!({"diskType": "ssd", "requiredCapacityBytes": 40 * MIB, "hostMount": {}, "accessibility": {"nodes": ["node-1"]}});
    let name = c.create(resource("LocalDiskVolume", &c.unique("disk"), spec)).await?;
    let volume = state::<LocalDiskVolume>(&c, &name, "Ready").await?;
    let status = &volume["status"];
    assert_eq!(json!([status["localDiskName"], status["allocatedCapacityBytes"]]), json!([disks[2], 58 * MIB]));
    assert_eq!(volume["spec"]["canWipe"], true);
    let source =
        c.node("node-1").run(&["findmnt", "-no", "SOURCE", &text(&status["mountPoints"][0]["targetPath"])?]).await?;
    assert_eq!(source, format!("{}p1", text(&status["devPath"])?));
    c.finish().await
}

#[tokio::test]
async fn deleting_the_object_keeps_the_data_and_restoring_it_brings_the_volume_back() -> Result<()> {
    let c = Cluster::shared().await?;
    let (node, name) = (c.node("node-3"), c.unique("kept"));
    let spec = json!({"requiredCapacityBytes": 16 * MIB, "accessibility": {"nodes": ["node-3"]}, "hostMount": {}});
    c.create(resource("LocalVolume", &name, spec)).await?;
    let mut spec = state::<LocalVolume>(&c, &name, "Ready").await?["spec"].take();
    let file = format!("/var/lib/keelstone/mounts/{name}/file");
    node.sh(r#"echo kept >"$1""#, &[&file]).await?;

    c.remove::<LocalVolume>(&name).await?;
    let lists_it = |it: &Value| lists_unknown(it, &name);
    c.wait_json::<LocalStorageNode>("node-3", "to report the data as unknown", lists_it).await?;

    c.create(resource("LocalVolume", &name, json!({"requiredCapacityBytes": 16 * MIB}))).await?;
    assert!(reason::<LocalVolume>(&c, &name, "Ready", "NameInUse").await?["spec"]["config"].is_null());
    c.remove::<LocalVolume>(&name).await?;

    // The agent has since had a later order, to unmount, so the old object is like one from a backup of etcd.
    c.create(resource("LocalVolume", &name, spec.clone())).await?;
    reason::<LocalVolume>(&c, &name, "Diverged", "Diverged").await?;
    spec["config"]["version"] = json!(10);
    c.patch::<LocalVolume>(&name, json!({"spec": spec})).await?;
    state::<LocalVolume>(&c, &name, "Ready").await?;
    assert_eq!(node.run(&["cat", &file]).await?, "kept");
    c.finish().await
}
