//! A volume: what was stored when it was placed, or why it is not.

use keelstone_api::{AnyVolume, EXPLANATION_ANNOTATION};
use keelstone_placement::{Placed, Refusal};

use super::Explainer;

impl Explainer<'_> {
    pub(super) fn volume(&mut self, volume: AnyVolume) {
        let Some(config) = volume.config() else { return self.waiting_volume(volume) };
        let nodes: Vec<&str> = config.replicas.iter().map(|copy| copy.hostname.as_str()).collect();
        let claim = if config.claim.is_empty() { String::new() } else { format!(" of claim {}", config.claim) };
        self.say(format!("Volume {}{claim} is on {}.", volume.name(), nodes.join(", ")));
        self.troubles(volume.status().map_or(&[], |status| &status.conditions));
        let stored = volume.annotation(EXPLANATION_ANNOTATION).unwrap_or("No explanation was stored.");
        self.section("When it was placed", stored);
        let rules: Vec<String> =
            Placed::of(volume).iter().flat_map(|it| it.profile.rules.iter()).map(ToString::to_string).collect();
        if !rules.is_empty() {
            self.section("Its rules", &rules.join("\n"));
        }
    }

    fn waiting_volume(&mut self, volume: AnyVolume) {
        self.say(format!("Volume {} has no node yet.", volume.name()));
        let planner = &mut self.state.planner;
        match volume.request().map_err(Refusal::from).and_then(|request| planner.unit_of_volume(&request)) {
            Err(refusal) => self.say(refusal.to_string()),
            Ok(unit) => {
                let placement = planner.place(&unit);
                self.troubles(volume.status().map_or(&[], |status| &status.conditions));
                self.show_placement(&placement);
            }
        }
    }
}
