//! A program that is set up wrongly says why in one sentence, and goes on running.

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelstone_api::LocalVolume;
use keelstone_tests::cluster::CONTROLLER_PORTS;
use keelstone_tests::metrics::get;
use keelstone_tests::service::Service;
use keelstone_tests::{Cluster, PATIENCE, claim, eventually};
use kube::api::{Patch, PatchParams};
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn an_agent_says_what_it_lacks_and_recovers_in_place() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let (node, agent) = (c.node("node-1"), c.node("node-1").agent());
    for (environment, arguments, words) in [
        (&["NATS_URL=tls://127.0.0.1:1"][..], &[][..], "cannot reach NATS at 127.0.0.1:1: Connection refused"),
        (&[], &["--nats-ca", "/pki/ca.crt"], "UnknownIssuer"),
        (&[], &["--nats-token", "/run/no-token"], "cannot read the token for NATS from /run/no-token"),
    ] {
        agent.restart_with(environment, arguments).await?;
        unready(&node, words).await?;
    }

    agent.stop().await?;
    node.kubelet().stop().await?;
    node.run(&["rm", "-r", "/var/lib/kubelet/plugins_registry"]).await?;
    agent.restart_with(&[], &[]).await?;
    unready(&node, "/var/lib/kubelet is not kubelet's root directory; set --kubelet-root").await?;
    let pid = agent.pid().await?;
    let probe = node.output(&["keelstone-agent", "--probe", "--metrics-address", "127.0.0.1:9808"]).await?;
    assert!(probe.code == Some(1) && probe.stderr.lines().count() == 1 && probe.stderr.contains("root"), "{probe:?}");

    // What an earlier kubelet left looks right, until nothing calls.
    node.run(&["mkdir", "/var/lib/kubelet/plugins_registry"]).await?;
    unready(&node, "kubelet is down, or /var/lib/kubelet is not").await?;
    node.kubelet().start().await?;
    eventually("the agent", PATIENCE, async || node.agent_is_ready().await).await?;
    assert_eq!(agent.pid().await?, pid);
    c.finish().await
}

#[tokio::test]
async fn up_2_nobody_leads_while_a_crd_would_drop_a_field() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let pid = c.controller().pid().await?;
    let install = async |crd: &Value| {
        let (crds, patch) = (Api::<CustomResourceDefinition>::all(c.client.clone()), json!({"spec": crd["spec"]}));
        crds.patch(LocalVolume::crd_name(), &PatchParams::default(), &Patch::Merge(patch)).await
    };
    let (current, mut older) = (json!(LocalVolume::crd()), json!(LocalVolume::crd()));
    let config = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/config/properties";
    older
        .pointer_mut(config)
        .and_then(Value::as_object_mut)
        .and_then(|it| it.remove("stop"))
        .context("no such field")?;
    install(&older).await?;

    let words = "the CRD localvolumes.keelstone.io is older than this release and lacks spec.config.stop";
    let stood_down = eventually("both controllers to stand down", PATIENCE, async || {
        for port in CONTROLLER_PORTS {
            let why = get(port, "/readyz").await.err().context("one is ready")?;
            ensure!(why.to_string().contains(words), "{why}");
        }
        ensure!(c.leader().await.is_err(), "one leads");
        Ok(())
    })
    .await;
    c.create(claim("data", "4Mi").on("node-1")).await?;
    install(&current).await?;
    stood_down?;

    c.bound("data").await?;
    assert_eq!(c.controller().pid().await?, pid);
    let lines = Service::new("controller-2").log().await?;
    let lines =
        lines.lines().filter(|line| !line.is_empty()).map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert!(lines.iter().any(|it| it["level"] == "WARN" && text(&it["message"]).is_ok_and(|it| it.contains(words))));
    c.finish().await
}
