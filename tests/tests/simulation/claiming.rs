//! One agent claims a disk, and is disturbed at each point of that.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keelstone_agent::labels::Tenancy;
use keelstone_model::{DiskOrder, Down, Envelope, Order, Report, Up, UpBody, Uuid, Version};
use keelstone_tests::sim::host::OFFERED;
use keelstone_tests::sim::node::Node;

struct Rig {
    node: Node,
    now: Instant,
}

impl Rig {
    fn new() -> Result<Self> {
        Ok(Self { node: Node::new("n1", 1)?, now: Instant::now() })
    }

    fn tell(&mut self, message: Down) -> Vec<Up> {
        self.node.agent.iter_mut().for_each(|agent| _ = agent.receive(Envelope::untraced(message.clone()), self.now));
        self.now += Duration::from_secs(6);
        (0..10).flat_map(|_| self.node.step(self.now, || true)).map(|envelope| envelope.message).collect()
    }

    /// Starts the agent anew, and returns an order for the disk that is on offer.
    fn start(&mut self, id: u128) -> Result<Down> {
        self.node.crash();
        self.node.start(self.now)?;
        let resync = Down::Resync { nonce: 0, after: None };
        self.tell(resync.clone());
        let said = self.tell(resync).remove(0);
        let UpBody::Page(page) = said.body else { panic!("{said:?} is not a page") };
        let offered = page.reports.into_iter().find_map(|revised| match revised.report {
            Report::Disk(disk) if disk.hardware.serial == OFFERED => Some(disk.name),
            _ => None,
        });
        let order = DiskOrder {
            id: Uuid::from_u128(id),
            version: Version(0),
            cluster: Uuid::max(),
            name: offered.context("the disk is not reported")?,
            wipe: false,
            initialized: false,
            pool: None,
            drain: false,
        };
        Ok(Down::Order { session: said.session, order: Order::Disk(order) })
    }

    fn assert_ends_claimed(&mut self, order: &Down, case: &str) {
        (0..3).for_each(|_| drop(self.tell(order.clone())));
        self.node.host.with(|machine| {
            assert_eq!(machine.violations, [""; 0], "{case}");
            assert_eq!(machine.disks[0].label.as_ref().map(|label| &label.state), Some(&Tenancy::Free), "{case}");
        });
    }
}

#[test]
fn disk_8_names_that_shift_at_any_point_of_a_claim_never_lead_to_a_write_elsewhere() -> Result<()> {
    for operations in 0..12 {
        let mut rig = Rig::new()?;
        let order = rig.start(1)?;
        rig.node.host.with(|machine| machine.operations_until_shift = Some(operations));
        rig.assert_ends_claimed(&order, &format!("with a shift after {operations} operations"));
    }
    Ok(())
}

#[test]
fn a_disk_can_be_claimed_after_two_different_claims_of_it_were_cut_short() -> Result<()> {
    for crashes in (0..8).flat_map(|first| (0..8).map(move |second| [first, second])) {
        let mut rig = Rig::new()?;
        for (id, writes) in (1..).zip(crashes) {
            let order = rig.start(id)?;
            rig.node.host.with(|machine| machine.writes_until_crash = Some(writes));
            rig.tell(order);
            rig.node.host.with(|machine| machine.writes_until_crash = None);
        }
        let order = rig.start(2)?;
        rig.assert_ends_claimed(&order, &format!("with crashes after {crashes:?} writes"));
    }
    Ok(())
}
