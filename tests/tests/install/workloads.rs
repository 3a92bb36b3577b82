//! A volume of each kind, with data in it, all on one node.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use keelstone_api::LocalVolume;
use keelstone_tests::{Cluster, claim, class, pod};
use serde_json::{Value, json};

use crate::release::Release;
use crate::support::{MIB, assert_intact, resource, start_filled, start_pod, state};

pub const NODE: &str = "node-1";
/// The pods, each with a claim of its name: ext4 in the pool, XFS on a whole disk, and a raw block device.
const PODS: [&str; 3] = ["file", "disk", "raw"];
/// Claims that no pod uses, for the steps that delete one.
pub const SPARES: [&str; 2] = ["spare-1", "spare-2"];
const HOST_VOLUME: &str = "on-the-host";
const HOST_FILE: &str = "/var/lib/keelstone/mounts/on-the-host/file";

pub struct Workloads {
    file_volume: String,
    file_sums: String,
    disk_sums: String,
    raw_sum: String,
}

async fn start_raw_pod(c: &Cluster) -> Result<()> {
    c.create(pod("raw").device("raw", "/dev/raw").on(NODE)).await?;
    c.running("raw").await.map(drop)
}

async fn raw_sum(c: &Cluster) -> Result<String> {
    c.in_pod("raw").sh("dd if=/dev/raw bs=1M count=1 iflag=direct status=none | sha256sum", &[]).await
}

impl Workloads {
    pub async fn start(c: &Cluster) -> Result<Self> {
        let node = c.node(NODE);
        let on_disk = async {
            c.claim_disk(&node.disk("a")).await?;
            let class = c.create(class("disks", &[("diskType", "SSD"), ("csi.storage.k8s.io/fstype", "xfs")])).await?;
            start_filled(c, "disk", &class, "1Gi", NODE).await
        };
        let raw = async {
            c.create(claim("raw", "16Mi").block()).await?;
            start_raw_pod(c).await?;
            c.in_pod("raw").sh("dd if=/dev/urandom of=/dev/raw bs=1M count=1 oflag=direct", &[]).await?;
            raw_sum(c).await
        };
        let without_pods = async {
            for name in SPARES {
                c.create(claim(name, "16Mi").on(NODE)).await?;
            }
            let spec = json!({"requiredCapacityBytes": 16 * MIB, "accessibility": {"nodes": [NODE]}, "hostMount": {}});
            c.create(resource("LocalVolume", HOST_VOLUME, spec)).await?;
            state::<LocalVolume>(c, HOST_VOLUME, "Ready").await?;
            node.sh(r#"echo kept >"$1""#, &[HOST_FILE]).await
        };
        let ((file_volume, file_sums), (_, disk_sums), raw_sum, _) =
            tokio::try_join!(start_filled(c, "file", "keelstone", "64Mi", NODE), on_disk, raw, without_pods)?;
        Ok(Self { file_volume, file_sums, disk_sums, raw_sum })
    }

    pub async fn are_reported(&self, c: &Cluster, release: &Release) -> Result<()> {
        let used = c.in_pod("file").sh("sync -f /data; df -B1 --output=used /data | tail -n1", &[]).await?;
        let used: u64 = used.trim().parse()?;
        let shows_it = |it: &Value| it["status"]["usedCapacityBytes"] == used;
        c.wait_json::<LocalVolume>(&self.file_volume, "to show its usage", shows_it).await?;

        let status: Value = serde_json::from_str(&release.healthy("json").await?)?;
        assert_eq!(status["volumes"], json!({"Ready": 6}));
        let text = release.healthy("text").await?;
        ensure!(text.contains("keelstone-controller-") && text.contains("node-3"), "the status is:\n{text}");
        Ok(())
    }

    pub async fn are_intact(&self, c: &Cluster) -> Result<()> {
        assert_intact(c, "file", &self.file_sums).await?;
        assert_intact(c, "disk", &self.disk_sums).await?;
        assert_eq!(raw_sum(c).await?, self.raw_sum);
        assert_eq!(c.node(NODE).run(&["cat", HOST_FILE]).await?, "kept");
        Ok(())
    }

    /// Has the current agent undo an earlier one's mounts, and make them again.
    pub async fn mount_again(&self, c: &Cluster) -> Result<()> {
        try_join_all(PODS.map(|name| c.remove::<Pod>(name))).await?;
        tokio::try_join!(start_pod(c, "file", NODE), start_pod(c, "disk", NODE), start_raw_pod(c))?;
        self.are_intact(c).await
    }

    /// The node's mounts of volumes and of the agent's folders. An agent's pod must neither add to nor take from them.
    pub async fn mounts(&self, c: &Cluster) -> Result<String> {
        let script =
            "findmnt --list --noheadings --output TARGET,SOURCE | grep -E 'kubernetes.io.csi|/keelstone' | sort";
        c.node(NODE).sh(script, &[]).await
    }

    pub async fn delete(&self, c: &Cluster) -> Result<()> {
        c.patch::<LocalVolume>(HOST_VOLUME, json!({"spec": {"delete": true}})).await?;
        c.clear_claims().await?;
        c.gone::<LocalVolume>(HOST_VOLUME).await
    }
}
