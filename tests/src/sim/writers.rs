//! Pods that write without a pause, their kubelets, and the promise that is made to them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use keelstone_agent::reconcile::{CallId, Request};
use keelstone_api::FAILED_TAINT;
use keelstone_controller::cluster::{Key, Kind};
use keelstone_model::{Access, Filesystem, NodeName};
use keelstone_proto::csi::{MountRequest, Target};
use serde_json::json;

use super::World;
use super::host::Unanswered;

/// Writes are numbered from here, above all that other pods write.
pub(super) const FIRST_WRITE: u64 = 1 << 40;

/// A StatefulSet's pod with one claim.
pub(super) struct Writer {
    pub claim: String,
    pub node: usize,
    volume: String,
    uid: u64,
    is_block: bool,
    boot: u32,
    step: Step,
    call: Option<CallId>,
    /// Its kubelet stops it as soon as it hears of that.
    pub is_deleted: bool,
    /// Its object is gone, whether it still runs or not.
    is_forgotten: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Mount,
    Write,
    Unpublish,
    Unstage,
    Gone,
}

/// What the pods of one claim have seen.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// The number of the last write that was acknowledged, and its node.
    pub acknowledged: Option<(u64, usize)>,
    /// What the last pod to mount it has found.
    pub found: Option<u64>,
    pub io_errors: u32,
    pub pods_started: u32,
    /// Why the last mount has failed.
    pub refusal: String,
}

impl Writer {
    fn path(&self, kind: &str) -> PathBuf {
        format!("/kubelet/{kind}/{}", self.volume).into()
    }

    fn name(&self) -> String {
        format!("{}-{}", self.claim, self.uid)
    }

    fn request(&self) -> Option<Request> {
        let access = if self.is_block { Access::Block } else { Access::Filesystem(Filesystem::default()) };
        let target = Some(Target { path: self.path("pods"), read_only: false, access_mode: 7 });
        let (volume, staging) = (self.volume.clone(), self.path("stage"));
        match self.step {
            Step::Mount => Some(Request::Mount(MountRequest { volume, staging, access, target, passphrase: None })),
            Step::Unpublish => Some(Request::Unmount { path: self.path("pods"), remove: true }),
            Step::Unstage => Some(Request::Unmount { path: staging, remove: false }),
            Step::Write | Step::Gone => None,
        }
    }
}

impl World {
    /// Puts a pod with a bound claim on a node. If the controller deletes it, another is made where it fits.
    pub fn start_pod(&mut self, claim: &str, node: usize) -> Result<()> {
        let spec = &self.get(Kind::Claim, claim)["spec"];
        let volume = spec["volumeName"].as_str().with_context(|| format!("claim {claim} is not bound"))?.to_owned();
        let is_block = spec["volumeMode"] == "Block";
        self.trace(format_args!("pod of {claim} on {}", self.nodes[node].name));
        self.pods_made += 1;
        self.journals.entry(claim.into()).or_default();
        self.writers.push(Writer {
            claim: claim.into(),
            node,
            volume,
            uid: self.pods_made,
            is_block,
            boot: self.nodes[node].boots,
            step: Step::Mount,
            call: None,
            is_deleted: false,
            is_forgotten: false,
        });
        Ok(())
    }

    /// Deletes the claim's pods on a node, with grace.
    pub fn stop_pod(&mut self, claim: &str, node: usize) {
        self.writers.iter_mut().filter(|it| it.claim == claim && it.node == node).for_each(|it| it.is_deleted = true);
    }

    /// The nodes of the claim's pods that have not ended.
    pub fn pods_of(&self, claim: &str) -> Vec<usize> {
        self.writers.iter().filter(|writer| writer.claim == claim).map(|writer| writer.node).collect()
    }

    pub fn journal(&self, claim: &str) -> Journal {
        self.journals.get(claim).cloned().unwrap_or_default()
    }

    /// Lets the claim lose what has been acknowledged so far, as a rollback or a promotion does.
    pub fn accept_loss(&mut self, claim: &str) {
        self.journals.entry(claim.into()).or_default().acknowledged = None;
    }

    /// Runs until a pod on this node has a further write acknowledged.
    pub fn await_write(&mut self, claim: &str, node: usize) -> Result<std::time::Duration> {
        let before = self.journal(claim).acknowledged;
        let has_written = |world: &Self| {
            let now = world.journal(claim).acknowledged;
            now != before && now.is_some_and(|(_, on)| on == node)
        };
        let waited = self.wait_until(has_written);
        waited.with_context(|| format!("no write on node {node}: {:?}\n{}", self.journal(claim), self.volume_of(claim)))
    }

    /// The Pod objects of a node.
    pub(super) fn pods_on(&self, node: &NodeName) -> Result<Vec<Pod>> {
        let pod = |writer: &Writer| {
            let (name, claim) = (writer.name(), &writer.claim);
            let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": claim, "uid": claim, "controller": true});
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
            json!({
                "metadata": {"namespace": "sim", "name": name, "uid": name, "ownerReferences": [owner]},
                "spec": {"nodeName": node.as_str(), "containers": [], "volumes": [volume]},
            })
        };
        let there = self.writers.iter().filter(|it| self.nodes[it.node].name == *node && !it.is_forgotten);
        there.map(|writer| Ok(serde_json::from_value(pod(writer))?)).collect()
    }

    /// Deletes a pod without grace. It runs on until its kubelet hears of that.
    pub(super) fn force_delete(&mut self, pod: &Key) {
        let Some(writer) = self.writers.iter_mut().find(|it| it.name() == pod.name && !it.is_forgotten) else { return };
        self.unscheduled.extend((!writer.is_deleted).then(|| writer.claim.clone()));
        (writer.is_deleted, writer.is_forgotten) = (true, true);
        self.count("failover");
    }

    /// The nodes on which the scheduler would put a pod with this claim.
    pub fn nodes_for(&self, claim: &str) -> Vec<usize> {
        let volume = self.get(Kind::Claim, claim)["spec"]["volumeName"].as_str().unwrap_or_default();
        let fits = |&node: &usize| {
            let name = self.nodes[node].name.as_str();
            let mut taints = self.get(Kind::Node, name)["spec"]["taints"].as_array().into_iter().flatten();
            self.has_affinity(volume, name) && taints.all(|taint| taint["key"] != FAILED_TAINT)
        };
        (0..self.nodes.len()).filter(fits).collect()
    }

    pub(super) fn play_writers(&mut self) -> Result<()> {
        for claim in std::mem::take(&mut self.unscheduled) {
            match self.rng.choice(self.nodes_for(&claim)) {
                Some(node) => self.start_pod(&claim, node)?,
                None => self.unscheduled.push(claim),
            }
        }
        for index in 0..self.writers.len() {
            // A node's pods of one volume take turns.
            let (earlier, writer) = (&self.writers[..index], &self.writers[index]);
            if earlier.iter().all(|it| (&it.volume, it.node) != (&writer.volume, writer.node)) {
                self.play_writer(index)?;
            }
        }
        self.writers.retain(|writer| writer.step != Step::Gone);
        Ok(())
    }

    fn play_writer(&mut self, index: usize) -> Result<()> {
        let writer = &mut self.writers[index];
        let node = &mut self.nodes[writer.node];
        if node.host.with(|machine| machine.is_powered_off) {
            return Ok(());
        }
        if std::mem::replace(&mut writer.boot, node.boots) != node.boots {
            (writer.step, writer.call) = (Step::Mount, None);
        }
        if let Some(call) = writer.call {
            let Some(outcome) = node.answer(call) else { return Ok(()) };
            writer.call = None;
            match (outcome, writer.step) {
                (Ok(()), Step::Mount) => return self.begin_writing(index),
                (Ok(()), Step::Unpublish) => writer.step = Step::Unstage,
                (Ok(()), _) => writer.step = if writer.is_deleted { Step::Gone } else { Step::Mount },
                (Err(why), _) => self.journals.entry(writer.claim.clone()).or_default().refusal = why,
            }
        }
        if writer.is_deleted && node.is_on_bus() && matches!(writer.step, Step::Mount | Step::Write) {
            writer.step = Step::Unpublish;
        }
        writer.call = writer.request().and_then(|request| node.call(&writer.volume, request, self.now));
        if writer.step == Step::Write { self.write(index) } else { Ok(()) }
    }

    fn begin_writing(&mut self, index: usize) -> Result<()> {
        let writer = &mut self.writers[index];
        let journal = self.journals.entry(writer.claim.clone()).or_default();
        let medium = match self.nodes[writer.node].host.read_at(&writer.path("pods"))? {
            Ok(medium) => medium,
            Err(Unanswered::Held) => return Ok(()),
            // Its owner makes it anew.
            Err(Unanswered::Failed) => {
                (journal.io_errors, writer.step) = (journal.io_errors + 1, Step::Unpublish);
                return Ok(());
            }
        };
        // A head that is cut off may read old data until it notices.
        let is_fresh = medium.data >= journal.acknowledged.map(|(number, _)| number);
        let (claim, node) = (&writer.claim, &self.nodes[writer.node].name);
        ensure!(is_fresh || writer.is_forgotten, "{claim} holds {:?} on {node}, after {journal:?}", medium.data);
        (journal.found, journal.pods_started, writer.step) = (medium.data, journal.pods_started + 1, Step::Write);
        Ok(())
    }

    pub(super) fn last_write(&self) -> u64 {
        FIRST_WRITE + self.writes_made
    }

    fn write(&mut self, index: usize) -> Result<()> {
        self.writes_made += 1;
        let (number, writer) = (self.last_write(), &mut self.writers[index]);
        let (claim, node) = (writer.claim.clone(), writer.node);
        let journal = self.journals.entry(claim.clone()).or_default();
        match self.nodes[node].host.write_at(&writer.path("pods"), number)? {
            Ok(()) => {
                journal.acknowledged = Some((number, node));
                self.check_is_only_writer(&claim, node)?;
            }
            Err(Unanswered::Held) => self.count("held write"),
            // Its owner makes it anew.
            Err(Unanswered::Failed) => {
                (journal.io_errors, writer.step) = (journal.io_errors + 1, Step::Unpublish);
                self.count("failed write");
            }
        }
        Ok(())
    }
}
