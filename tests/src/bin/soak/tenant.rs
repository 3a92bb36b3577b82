//! A user who does one thing after another to a few volumes, and knows what each must hold.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelstone_api::{LocalVolume, LocalVolumeMigrate, LocalVolumeSnapshot, LocalVolumeSnapshotRestore};
use keelstone_model::Bytes;
use keelstone_tests::{Object, claim};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::site::{Site, insist};

const MOST_VOLUMES: usize = 3;
const MOST_FILES: usize = 6;
const FILE_BYTES: usize = 256 * 1024;
const GROWTH: Bytes = Bytes::mib(16);
const MOST_GROWTH: Bytes = Bytes::mib(64);
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// A file holds its own name, over and over. Each script may be cut short and repeated.
const WRITE: &str = r#"cd "$1"; (($(stat -c %d .) != $(stat -c %d ..)))
    head -c "$3" < <(yes "$2") >new; sync new; mv new "$2"; rm -f "${@:4}"; sync ."#;
const READ: &str = r#"cd "$1"; (($(stat -c %d .) != $(stat -c %d ..))); shopt -s nullglob
    for file in file-*; do sum=$(dd if="$file" bs=1M iflag=direct status=none | sha256sum); echo "$file ${sum%% *}"; done"#;
const SIZE: &str = r#"echo $(($(stat --file-system --format '%b * %S' "$1")))"#;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Write,
    Grow,
    RollBack,
    Clone,
    Move,
    Delete,
}

#[derive(Clone)]
pub struct Volume {
    claim: String,
    name: String,
    class: String,
    size: Bytes,
    /// Where its pod runs.
    node: usize,
    files: BTreeSet<String>,
}

/// Does what the volume's status asks of its user. Until then it can be neither grown nor copied.
async fn restart_when_abnormal(site: &impl Site, volume: Volume) -> Infallible {
    loop {
        sleep(LOOK_EVERY).await;
        let object = site.cluster().json::<LocalVolume>(&volume.name).await.unwrap_or_default();
        if object["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["reason"] == "Abnormal") {
            println!("{}: it is abnormal", volume.claim);
            site.stop_pod(&volume.claim, volume.node).await.ok();
        }
    }
}

pub struct Tenant<'a, S> {
    site: &'a S,
    number: usize,
    rng: Rng,
    names_made: u32,
    pub volumes: Vec<Volume>,
}

impl<'a, S: Site> Tenant<'a, S> {
    pub fn new(site: &'a S, number: usize, rng: Rng) -> Self {
        Self { site, number, rng, names_made: 0, volumes: Vec::new() }
    }

    fn new_name(&mut self, kind: &str) -> String {
        self.names_made += 1;
        format!("{kind}-{}-{:06}", self.number, self.names_made)
    }

    /// Returns how many operations it has done. It ends with at least one volume, which has files.
    pub async fn work_until(&mut self, end: Instant) -> Result<usize> {
        use Operation::*;
        let mut count = 0;
        while Instant::now() < end || self.volumes.is_empty() {
            count += 1;
            if self.volumes.is_empty() || (self.volumes.len() < MOST_VOLUMES && self.rng.u8(..6) == 0) {
                let class = self.rng.choice(self.site.classes()).context("there is no class")?;
                self.create(class, None).await?;
                continue;
            }
            let volume = self.volumes.swap_remove(self.rng.usize(..self.volumes.len()));
            let operation = [Write, Write, Write, Grow, RollBack, Clone, Move, Delete][self.rng.usize(..8)];
            println!("{}: {operation:?}", volume.claim);
            let watching = restart_when_abnormal(self.site, volume.clone());
            tokio::select! {
                done = self.operate(operation, volume) => done?,
                never = watching => match never {},
            }
        }
        Ok(count)
    }

    async fn operate(&mut self, operation: Operation, mut volume: Volume) -> Result<()> {
        use Operation::*;
        match operation {
            Grow if volume.size < S::FIRST_SIZE + MOST_GROWTH => self.grow(&mut volume).await?,
            Clone if self.volumes.len() + 1 < MOST_VOLUMES => self.create(&volume.class, Some(&volume)).await?,
            RollBack => self.roll_back(&volume).await?,
            Move => self.relocate(&mut volume).await?,
            Delete => return self.delete(&volume).await,
            Write | Grow | Clone => self.write(&mut volume).await?,
        }
        self.verify(&volume).await?;
        self.volumes.push(volume);
        Ok(())
    }

    /// A pod whose I/O has failed is started anew.
    pub async fn run(&self, volume: &Volume, script: &'static str, arguments: &[&str]) -> Result<String> {
        let mut has_tried = false;
        insist(&format!("the pod of {}", volume.claim), async || {
            if std::mem::replace(&mut has_tried, true) {
                self.site.stop_pod(&volume.claim, volume.node).await?;
            }
            let result = self.site.in_pod(&volume.claim, volume.node, script, arguments).await;
            result.inspect_err(|error| println!("{}: its pod has failed: {:.300}", volume.claim, format!("{error:#}")))
        })
        .await
    }

    async fn stop(&self, volume: &Volume) -> Result<()> {
        insist("a pod to stop", async || self.site.stop_pod(&volume.claim, volume.node).await).await
    }

    async fn create(&mut self, class: &str, source: Option<&Volume>) -> Result<()> {
        let (name, node) = (self.new_name("data"), self.rng.usize(..self.site.nodes().len()));
        println!("{name}: Create");
        let (c, size) = (self.site.cluster(), source.map_or(S::FIRST_SIZE.0, |source| source.size.0));
        let mut wanted = claim(&name, &size.to_string()).class(class).on(&self.site.nodes()[node]);
        if let Some(source) = source {
            wanted.0["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": source.claim});
        }
        let what = format!("{name} to be bound");
        let bound = insist(&what, async || {
            let seen = json!(c.api::<PersistentVolumeClaim>().get_opt(&name).await?);
            // A claim that is handed back to the scheduler gets its node again.
            if !seen["metadata"]["annotations"].to_string().contains("selected-node") {
                c.apply(&wanted).await?;
            }
            ensure!(seen["status"]["phase"] == "Bound", "{:#?}", c.events::<PersistentVolumeClaim>(&name).await?);
            seen["spec"]["volumeName"].as_str().map(String::from).context("it names no volume")
        });
        let (bound, files) = (bound.await?, source.map(|source| source.files.clone()).unwrap_or_default());
        let mut volume = Volume { claim: name, name: bound, class: class.into(), size: Bytes(size), node, files };
        let holders = self.holders(&volume).await?;
        volume.node = if holders.contains(&node) { node } else { *holders.first().context("it has no copy")? };
        self.write(&mut volume).await?;
        self.verify(&volume).await?;
        self.volumes.push(volume);
        Ok(())
    }

    async fn holders(&self, volume: &Volume) -> Result<Vec<usize>> {
        let object = insist("a volume", async || self.site.cluster().get::<LocalVolume>(&volume.name).await).await?;
        let replicas = object.spec.config.into_iter().flat_map(|config| config.replicas);
        Ok(replicas.filter_map(|replica| self.site.nodes().iter().position(|node| *node == replica.hostname)).collect())
    }

    async fn write(&mut self, volume: &mut Volume) -> Result<()> {
        let file = self.new_name("file");
        let oldest = (volume.files.len() >= MOST_FILES).then(|| volume.files.pop_first()).flatten();
        self.run(volume, WRITE, &[&file, &FILE_BYTES.to_string(), oldest.as_deref().unwrap_or("new")]).await?;
        volume.files.insert(file);
        Ok(())
    }

    pub async fn verify(&self, volume: &Volume) -> Result<()> {
        let line = |file: &String| {
            let content: Vec<u8> = format!("{file}\n").bytes().cycle().take(FILE_BYTES).collect();
            format!("{file} {:x}", Sha256::digest(content))
        };
        let (wanted, found) = (volume.files.iter().map(line).collect::<Vec<_>>(), self.run(volume, READ, &[]).await?);
        ensure!(found.lines().eq(&wanted), "{} ({}) holds\n{found}\ninstead of {wanted:#?}", volume.claim, volume.name);
        Ok(())
    }

    pub async fn verify_from_disk(&self) -> Result<()> {
        for volume in &self.volumes {
            self.stop(volume).await?;
            self.verify(volume).await?;
            insist("a filesystem to have grown", async || {
                let seen = Bytes(self.run(volume, SIZE, &[]).await?.trim().parse()?);
                ensure!(seen + S::OVERHEAD >= volume.size, "{} has {seen}, not {}", volume.claim, volume.size);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn grow(&self, volume: &mut Volume) -> Result<()> {
        let (c, size) = (self.site.cluster(), volume.size + GROWTH);
        let patch = json!({"spec": {"resources": {"requests": {"storage": size.to_quantity()}}}});
        insist("a claim", async || c.patch::<PersistentVolumeClaim>(&volume.claim, patch.clone()).await).await?;
        let has_grown = |it: &Value| it["spec"]["capacity"]["storage"] == size.to_quantity();
        insist("growth", async || c.wait_json::<PersistentVolume>(&volume.name, "to grow", has_grown).await).await?;
        volume.size = size;
        Ok(())
    }

    /// Creates one of Keelstone's objects, and waits for it to have this state.
    async fn order<K: Object>(&self, name: &str, spec: Value, state: &str) -> Result<()> {
        let (c, kind) = (self.site.cluster(), K::kind(&()));
        let object = json!({"apiVersion": K::api_version(&()), "kind": kind, "metadata": {"name": name}, "spec": spec});
        insist(&kind, async || c.apply(&object).await).await?;
        insist(&format!("{kind} {name} to be {state}"), async || {
            let status = c.json::<K>(name).await?["status"].take();
            ensure!(status["state"] == state, "its status is {status:#}");
            Ok(())
        })
        .await
    }

    async fn remove<K: Object>(&self, name: &str) -> Result<()> {
        let c = self.site.cluster();
        let is_there = async || anyhow::Ok(c.api::<K>().get_opt(name).await?.is_some());
        insist("a deletion", async || if is_there().await? { c.remove::<K>(name).await } else { Ok(()) }).await
    }

    /// What is written after the snapshot must be gone again.
    async fn roll_back(&mut self, volume: &Volume) -> Result<()> {
        let (c, name) = (self.site.cluster(), self.site.cluster().unique(&self.new_name("snapshot")));
        self.order::<LocalVolumeSnapshot>(&name, json!({"sourceVolume": volume.name}), "Ready").await?;
        self.write(&mut volume.clone()).await?;
        self.stop(volume).await?;
        let spec = json!({"sourceVolumeSnapshot": name, "restoreType": "rollback"});
        self.order::<LocalVolumeSnapshotRestore>(&name, spec, "Completed").await?;
        self.remove::<LocalVolumeSnapshotRestore>(&name).await?;
        insist("a snapshot to go", async || {
            if c.api::<LocalVolumeSnapshot>().get_opt(&name).await?.is_some() {
                c.patch::<LocalVolumeSnapshot>(&name, json!({"spec": {"delete": true}})).await?;
            }
            c.gone::<LocalVolumeSnapshot>(&name).await
        })
        .await
    }

    /// The pod goes to another node, and so does the volume unless it has a copy there.
    async fn relocate(&mut self, volume: &mut Volume) -> Result<()> {
        let nodes = self.site.nodes();
        let to = (volume.node + self.rng.usize(1..nodes.len())) % nodes.len();
        self.stop(volume).await?;
        if !self.holders(volume).await?.contains(&to) {
            let name = self.site.cluster().unique(&self.new_name("move"));
            let spec = json!({
                "volumeName": volume.name, "sourceNode": nodes[volume.node], "targetNodesSuggested": [nodes[to]],
            });
            self.order::<LocalVolumeMigrate>(&name, spec, "Completed").await?;
            self.remove::<LocalVolumeMigrate>(&name).await?;
        }
        volume.node = to;
        Ok(())
    }

    async fn delete(&self, volume: &Volume) -> Result<()> {
        self.stop(volume).await?;
        self.remove::<PersistentVolumeClaim>(&volume.claim).await
    }

    pub async fn delete_all(&mut self) -> Result<()> {
        for volume in std::mem::take(&mut self.volumes) {
            self.delete(&volume).await?;
        }
        Ok(())
    }
}
