//! The status of the StorageConfig and of VolumePolicies.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use keelstone_api::{StorageConfig, VolumePolicy, VolumePolicyStatus};
use keelstone_model::Problem;
use keelstone_placement::Refusal;

use crate::Controller;
use crate::cluster::{Key, Object};
use crate::status::Conditions;

impl Controller {
    pub(crate) fn show_config(&mut self, key: &Key) {
        let Some(config) = self.cache.get::<StorageConfig>("", &key.name) else { return };
        let (planner, mut status) = (&self.planning.planner, config.status.clone().unwrap_or_default());
        let problem = match planner.config_mistake() {
            _ if key.name != StorageConfig::NAME => {
                Some(Problem::new("InvalidSpec", "metadata.name: only the StorageConfig named default is read"))
            }
            mistake => mistake.map(Refusal::problem),
        };
        if problem.is_none() {
            status.failure_domain = planner.failure_domain().to_string();
            status.failure_domain_fixed |= planner.has_placed_anything();
            status.storage_nodes = planner.storage_nodes().try_into().unwrap_or(i64::MAX);
        }
        status.conditions = self.readiness(&Object::Config(config.clone()), &status.conditions, problem);
        self.update_status(&*config, |config| config.status = Some(status));
    }

    pub(crate) fn show_policy(&mut self, key: &Key) {
        let Some(policy) = self.cache.get::<VolumePolicy>("", &key.name) else { return };
        let problem = self.planning.planner.policy_mistake(&key.name).map(Refusal::problem);
        let old = policy.status.clone().unwrap_or_default().conditions;
        let conditions = self.readiness(&Object::Policy(policy.clone()), &old, problem);
        self.update_status(&*policy, |policy| policy.status = Some(VolumePolicyStatus { conditions }));
    }

    pub(crate) fn readiness(
        &mut self,
        object: &Object,
        old: &Vec<Condition>,
        problem: Option<Problem>,
    ) -> Vec<Condition> {
        problem.iter().for_each(|problem| self.warn(object, &problem.reason, &problem.message));
        Conditions::new(object.metadata(), Some(old), self.date()).good_unless("Ready", problem.as_ref()).all
    }
}
