//! What the pods do when something around them is wrong.

use anyhow::{Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelstone_tests::{Cluster, PATIENCE, eventually, pod};

use crate::packages::CHART;
use crate::release::{Release, of};
use crate::workloads::{NODE, Workloads};

/// Both at once, so that one upgrade mends them.
pub async fn up_2_a_missing_crd_and_a_wrong_root_are_named(c: &Cluster, release: &Release) -> Result<()> {
    release.deploy("upgrade", CHART, &["--set=agent.kubeletRoot=/var/lib/elsewhere"]).await?;
    c.remove::<CustomResourceDefinition>("localdiskclaims.keelstone.io").await?;
    release.explains(&of("agent"), "/var/lib/elsewhere is not kubelet's root directory").await?;
    release.explains(&of("controller"), "the CRD localdiskclaims.keelstone.io is not installed").await?;
    let agents = release.pods_of("agent").await?;
    let working = agents.iter().filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
    assert_eq!(working.count(), 2, "the bad value must stop at the first node");

    release.deploy("upgrade", CHART, &["--wait"]).await?;
    release.settled().await?;
    release.healthy("text").await.map(drop)
}

async fn scale(release: &Release, replicas: &str) -> Result<()> {
    let both = ["deployment/keelstone-controller", "statefulset/keelstone-nats"];
    release.kubectl.run(&[&["scale", "--replicas", replicas], &both[..]].concat()).await.map(drop)
}

pub async fn cap_5_cap_6_pods_start_without_controller_and_bus(
    c: &Cluster,
    release: &Release,
    volumes: &Workloads,
) -> Result<()> {
    scale(release, "0").await?;
    eventually("only the agents to be left", PATIENCE, async || {
        let count = release.get(&["pods"]).await?.len();
        ensure!(count == 3, "there are {count} pods");
        Ok(())
    })
    .await?;
    // The new agent has only its ledger to go by.
    let agent = format!("--field-selector=spec.nodeName={NODE}");
    release.kubectl.run(&["delete", "pods", &agent]).await?;

    c.create(pod("plain")).await?;
    tokio::try_join!(release.explains(&agent, "cannot reach NATS"), volumes.mount_again(c), c.running("plain"))?;

    scale(release, "2").await?;
    release.settled().await?;
    release.healthy("text").await.map(drop)
}
