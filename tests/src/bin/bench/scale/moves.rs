//! What moved volumes, each of which puts a label on two Nodes, cost the scheduler and the Node objects.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use keelstone_api::{LocalVolumeMigrate, OperationState};
use keelstone_tests::pod;
use kube::api::PostParams;
use serde_json::{from_value, json};

use super::estate::{Estate, Volume};
use super::trials::milliseconds;
use crate::report::{Report, median};
use crate::sightings::Sightings;

const MOVES_AT_ONCE: usize = 32;
const PODS: usize = 31;

impl Estate<'_> {
    /// Moves one volume of each node to the next node.
    pub async fn moves(&mut self, report: &mut Report) -> Result<()> {
        let is_over =
            |it: LocalVolumeMigrate| it.metadata.name.clone().filter(|_| it.state() == OperationState::Completed);
        let completed = Sightings::start(&mut self.watches, "a completed move", self.c.api(), is_over).await?;
        let has_node = |it: Pod| it.spec?.node_name.and(it.metadata.name);
        let scheduled = Sightings::start(&mut self.watches, "a scheduled pod", self.c.api(), has_node).await?;
        let (size_before, before) = (self.node_bytes().await?, self.scheduling("before", &scheduled, 0).await?);

        let (this, start) = (&*self, Instant::now());
        let move_one = async |(volume, to): (&Volume, &Volume)| {
            volume.on.unmount(&volume.name).await?;
            let spec =
                json!({"volumeName": volume.name, "sourceNode": volume.on.name, "targetNodesSuggested": [to.on.name]});
            let migrate = LocalVolumeMigrate::new(&volume.claim, from_value(spec)?);
            this.c.api().create(&PostParams::default(), &migrate).await?;
            completed.last_of(std::slice::from_ref(&volume.claim)).await.map(drop)
        };
        let pairs = self.firsts().zip(self.firsts().skip(1).chain(self.firsts()));
        stream::iter(pairs).map(move_one).buffer_unordered(MOVES_AT_ONCE).try_collect::<()>().await?;
        let (count, took) = (self.swarm.members.len(), start.elapsed());

        let (size, after) = (self.node_bytes().await?, self.scheduling("after", &scheduled, 1).await?);
        let detail = format!("a Node has {size:.0} bytes against {size_before:.0}; {count} moves took {took:.0?}");
        report.figure("node_bytes_per_moved_volume", size - size_before, None, detail);
        let detail = format!("{after:.1} ms against {before:.1} ms, medians of {PODS}");
        report.figure("scheduling_moved_vs_unmoved", after / before, None, detail);
        Ok(())
    }

    /// The mean, in JSON.
    async fn node_bytes(&self) -> Result<f64> {
        let nodes = self.c.list::<Node>().await?;
        Ok(serde_json::to_vec(&nodes)?.len() as f64 / nodes.len() as f64)
    }

    /// From a pod's creation to its binding, to the node that is `shift` further than its volume's first.
    async fn scheduling(&self, prefix: &str, scheduled: &Sightings, shift: usize) -> Result<f64> {
        let mut times = Vec::new();
        for (volume, home) in self.firsts().zip(self.swarm.members.iter().skip(shift)).take(PODS) {
            let (name, start) = (format!("{prefix}-{}", volume.claim), Instant::now());
            let pod: Pod = from_value(pod(&name).mount(&volume.claim, "/data").0)?;
            self.c.api().create(&PostParams::default(), &pod).await?;
            times.push(milliseconds(scheduled.last_of(std::slice::from_ref(&name)).await? - start));
            let node = self.c.get::<Pod>(&name).await?.spec.and_then(|spec| spec.node_name);
            ensure!(node.as_ref() == Some(&home.name), "pod {name} was sent to {node:?}");
        }
        Ok(median(&times))
    }
}
