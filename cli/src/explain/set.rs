//! A VolumeSet: where its members are, and why the rest have no nodes.

use keelstone_api::VolumeSet;

use super::Explainer;
use crate::plan::name_of;
use crate::terminal::{plain, table};

const MOST_MEMBERS: usize = 48;

impl Explainer<'_> {
    pub(super) fn set(&mut self, set: &VolumeSet) {
        let (name, status) = (name_of(set), set.status.clone().unwrap_or_default());
        let (planned, all) = (status.members.len(), set.spec.shards.saturating_mul(set.spec.members));
        self.say(format!("VolumeSet {}/{} has planned {planned} of {all} members.", name.0, name.1));
        self.troubles(&status.conditions);

        let mut rows = table(&["SHARD", "MEMBER", "NODE SET", "ROLE", "NODES", "CLAIMS"]);
        for it in status.members.iter().take(MOST_MEMBERS) {
            let (shard, member) = (it.shard.to_string(), it.member.to_string());
            let cells = [&shard, &member, &it.node_set, &it.role, &it.nodes.join(", "), &it.claims.join(", ")];
            rows.add_row(cells.map(|cell| if cell.is_empty() { "-".into() } else { plain(cell) }));
        }
        if planned > 0 {
            self.text += &format!("\n{}\n", rows.trim_fmt());
            if planned > MOST_MEMBERS {
                self.say(format!("and {} more, in status.members", planned - MOST_MEMBERS));
            }
            self.say("`keelstone explain pvc/NAME` says why a member is where it is.");
        }

        let Some(outcome) = self.state.plan_set(&name) else { return };
        // The controller has not said it yet if it is down.
        let is_news = |message: &str| status.conditions.iter().all(|condition| condition.message != message);
        if let Some(refusal) = outcome.refusal.filter(|it| outcome.explanations.is_empty() && is_news(&it.message)) {
            self.section("As the cluster is now", &refusal.to_string());
        }
        for (member, explanation) in outcome.explanations {
            self.section(&format!("For {member}, as the cluster is now"), &explanation);
        }
    }
}
