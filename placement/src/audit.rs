//! Finding placed units that would not be placed there now. They are reported, never moved.

use std::collections::BTreeMap;

use crate::filters::eligible;
use crate::node::position;
use crate::{Planner, Rejection};

impl Planner {
    /// What each such unit breaks, by its name.
    pub fn misplaced(&mut self) -> BTreeMap<String, String> {
        let names: Vec<String> = self.occupancy.names().filter(|_| self.config.mistake.is_none()).cloned().collect();
        names.into_iter().filter_map(|name| self.fault_of(&name).map(|why| (name, why))).collect()
    }

    fn fault_of(&mut self, unit: &str) -> Option<String> {
        let (failure_domain, parts) = (self.failure_domain(), self.occupancy.take_out(&self.nodes, unit));
        let profile = &parts.first()?.1.profile;
        self.occupancy.prepare(&self.nodes, &failure_domain, profile);
        let rules = self.occupancy.view(profile);
        let fault = parts.iter().flat_map(|(_, part)| &part.nodes).find_map(|node| {
            let at = position(&self.nodes, node).ok()?;
            let fault = match eligible(&self.nodes[at], self.layout().is_storage[at], profile) {
                Err(Rejection::NotStorageNode) => "is no longer a storage node".into(),
                Err(_) => "no longer matches its selectors".into(),
                Ok(()) => match rules.unlabelled(at) {
                    Some(rule) => format!("lacks the label of the rule {rule}"),
                    None => format!("breaks the rule {}", rules.own_broken(at)?),
                },
            };
            Some(format!("node {node} {fault}; the data stays where it is"))
        });
        self.occupancy.put_back(&self.nodes, parts);
        fault
    }
}
