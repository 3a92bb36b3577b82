//! A pod that keeps writing files and their checksums.

use anyhow::{Context, Result, ensure};
use keelstone_tests::{Cluster, PATIENCE, eventually, manifest::Pod, pod};

/// The size of the first file: enough to move the volume's usage visibly.
pub const FIRST_FILE_BYTES: u64 = 64 << 20;

const WRITE: &str = r#"
    trap 'exit 0' TERM
    cd /data
    size=$1
    for ((n = 1; ; n++)); do
        head -c "$size" /dev/urandom | tee "file-$n" | sha256sum | sed "s/-$/file-$n/" >>sums
        sync "file-$n" sums
        size=65536
        sleep 0.25
    done"#;

// The cached pages are dropped first, so that the bytes come from the volume.
const VERIFY: &str = r#"
    cd /data
    cp sums /tmp/sums
    while read -r _ file; do dd if="$file" iflag=nocache count=0 status=none; done </tmp/sums
    sha256sum --check --strict --quiet /tmp/sums
    wc -l </tmp/sums"#;

pub struct Writer<'a> {
    pub cluster: &'a Cluster,
    pub name: &'static str,
}

impl Writer<'_> {
    /// It is never restarted, so one failed write ends it and fails the demo.
    pub fn manifest(&self, claim: &str) -> Pod {
        let size = FIRST_FILE_BYTES.to_string();
        let command = ["bash", "-euo", "pipefail", "-c", WRITE, "writer", &size];
        pod(self.name).mount(claim, "/data").command(&command).never_restart()
    }

    pub async fn files(&self) -> Result<u64> {
        Ok(self.cluster.in_pod(self.name).sh("wc -l </data/sums", &[]).await?.parse()?)
    }

    /// Waits until it has written at least this many files, and returns how many.
    pub async fn reaches(&self, count: u64) -> Result<u64> {
        eventually(&format!("{} to write {count} files", self.name), PATIENCE, async || {
            let files = self.files().await?;
            ensure!(files >= count, "it has written {files}");
            Ok(files)
        })
        .await
    }

    /// Reads every file back, and returns how many matched their checksums.
    pub async fn verify(&self) -> Result<u64> {
        Ok(self.cluster.in_pod(self.name).sh(VERIFY, &[]).await.context("checking the files")?.parse()?)
    }

    pub async fn filesystem(&self) -> Result<String> {
        self.cluster.in_pod(self.name).run(&["df", "--human-readable", "--print-type", "/data"]).await
    }
}
