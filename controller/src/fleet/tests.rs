//! What agents that misbehave, or come all at once, can do to the controller.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use keelstone_model::{
    Bytes, Digest, DiskReport, DiskState, Hardware, Page, PoolClass, Report, Revised, Session, UpBody, Uuid, limits,
};
use serde_json::json;

use super::*;
use crate::Settings;
use crate::cluster::{Change, Operation, Watched};

struct Rig {
    controller: Controller,
    node: NodeName,
    now: Instant,
    sequence: u64,
}

impl Rig {
    /// Node n1 has answered the first request for its reports with an empty page.
    fn new(last: bool) -> Self {
        let (now, id) = (Instant::now(), Uuid::max());
        let settings = Settings {
            cluster: id,
            namespace: "k".into(),
            usage_writes_per_second: 1,
            failover: Default::default(),
            seed: id,
            key: [7; 32],
        };
        let controller = Controller::new(settings, now, Timestamp::UNIX_EPOCH);
        let mut rig = Self { controller, node: "n1".parse().unwrap(), now, sequence: 0 };
        Kind::ALL.iter().for_each(|&kind| rig.controller.observe(Change::Listed(kind, Vec::new()), now));
        rig.controller.bus_changed(true, now);
        rig.join("n1", last);
        rig
    }

    /// It is the one that speaks from now on.
    fn join(&mut self, name: &str, last: bool) {
        let mut node = Node::default();
        (node.metadata.name, self.node) = (Some(name.into()), name.parse().unwrap());
        self.controller.observe(Change::Applied(node.wrap()), self.now);
        self.say(UpBody::Heartbeat(Digest(1))).unwrap_err();
        let Down::Resync { nonce, .. } = self.controller.step(self.now).messages[0].1.message else { panic!() };
        self.say(UpBody::Page(Page { nonce, reports: Vec::new(), last })).unwrap();
    }

    fn say(&mut self, body: UpBody) -> Result<(), Dropped> {
        self.sequence += 1;
        let up = Up { session: Session(1), sequence: self.sequence, body };
        self.controller.receive(&self.node, Envelope::untraced(up), self.now)
    }

    fn report_disk(&mut self, number: usize, model: String) -> Result<(), Dropped> {
        let [serial, wwn, location, vendor, protocol, path] = Default::default();
        let hardware =
            Hardware { size: Bytes(1), class: PoolClass::Ssd, serial, wwn, location, vendor, model, protocol };
        let (name, links, state) = (format!("disk-{number}"), Vec::new(), DiskState::Blank);
        let report = Report::Disk(DiskReport { name, path, links, major: 0, minor: 0, hardware, state, health: None });
        self.say(UpBody::Changed(Box::new(Revised { revision: 1, report })))
    }
}

#[test]
fn an_agent_that_never_finishes_its_reports_stops_holding_up_placement() {
    let mut rig = Rig::new(false);
    for second in 1..=UNREADABLE.as_secs() + 1 {
        assert!(!rig.controller.fleet.is_settled(), "it was given up on after {second} s");
        rig.now += Duration::from_secs(1);
        rig.say(UpBody::Heartbeat(Digest(1))).unwrap();
        rig.controller.step(rig.now);
    }
    assert_eq!(rig.controller.fleet.presence(&rig.node), Some(Presence::Offline));
    assert!(rig.controller.fleet.is_settled());
}

#[test]
fn one_agent_can_fill_neither_our_memory_nor_etcd() {
    let (mut rig, large) = (Rig::new(true), "m".repeat(limits::REPORT_BYTES / 2));
    let taken = (0..).take_while(|&number| rig.report_disk(number, large.clone()).is_ok()).take(5000).count();
    assert!(taken > limits::DISKS_PER_NODE && taken * large.len() <= limits::REPORTED_BYTES_PER_NODE, "{taken}");

    let mut created = 0;
    for round in 1..=2 {
        rig.now += Duration::from_secs(1);
        created += rig.controller.step(rig.now).writes.iter().filter(|write| write.key.kind == Kind::Disk).count();
        // New names, while the writes for the old ones are still under way.
        for number in 0..10 {
            rig.say(UpBody::Removed(keelstone_model::ReportKey::Disk(format!("disk-{number}")))).unwrap();
            rig.report_disk(round * 10_000 + number, String::new()).unwrap();
        }
    }
    assert_eq!(created, limits::DISKS_PER_NODE);
}

#[test]
fn agents_that_queue_to_come_back_after_nats_restarts_are_not_offline_but_one_that_stays_away_is() {
    let (mut rig, names) = (Rig::new(true), ["n1", "n2", "n3", "n4", "dead"]);
    names[1..].iter().for_each(|name| rig.join(name, true));
    rig.controller.bus_changed(false, rig.now);
    rig.controller.bus_changed(true, rig.now);
    for second in 1..=27 {
        rig.now += Duration::from_secs(1);
        for name in &names[..(second / 4).min(4)] {
            rig.node = name.parse().unwrap();
            rig.say(UpBody::Heartbeat(Digest::default())).unwrap();
        }
        rig.controller.step(rig.now);
        let is_offline = |name: &&str| rig.controller.fleet.presence(&name.parse().unwrap()) == Some(Presence::Offline);
        let offline: Vec<_> = names.into_iter().filter(is_offline).collect();
        assert_eq!(offline, if second > 16 + 10 { vec!["dead"] } else { Vec::new() }, "after {second} s");
    }
}

#[test]
fn a_flood_of_statuses_is_written_in_turns_and_none_is_forgotten() {
    let (mut rig, mut written) = (Rig::new(true), std::collections::BTreeSet::new());
    let volume = |name: &str, version: &str, status| {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version});
        Change::Applied(Kind::Volume.read(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap())
    };
    (0..1200).for_each(|number| rig.controller.observe(volume(&format!("v{number}"), "1", json!(null)), rig.now));
    for _ in 0..3 {
        let writes: Vec<_> = (0..20).flat_map(|_| rig.controller.step(rig.now).writes).collect();
        assert!(writes.len() <= 512, "{} at once", writes.len());
        for write in writes.into_iter().filter(|write| write.key.kind == Kind::Volume) {
            let Operation::PatchStatus(patch) = write.operation else { panic!("{write:?}") };
            rig.controller.observe(volume(&write.key.name, "2", patch["status"].clone()), rig.now);
            written.insert(write.key.name);
        }
    }
    assert_eq!(written.len(), 1200);
}
