//! Who may use the bus, and for what.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use keelstone_api::{LocalStorageNode, LocalVolume};
use keelstone_model::{Digest, Down, Session, Up, UpBody};
use keelstone_proto::bus::Message;
use keelstone_tests::cluster::{NAMESPACE, NATS_PORTS};
use keelstone_tests::service::Service;
use keelstone_tests::shell::Shell;
use keelstone_tests::{Cluster, PATIENCE, claim, eventually};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::support::*;

const AUDIENCE: &str = "--audience=bus.keelstone.io";
const ON_NODE_1: [&str; 2] = ["--bound-object-kind=Node", "--bound-object-name=node-1"];

async fn token(account: &str, options: &[&str]) -> Result<String> {
    Shell::kubectl(NAMESPACE).with(&["create", "token", account]).run(options).await
}

async fn token_of_node_1() -> Result<String> {
    token("keelstone-agent", &[AUDIENCE, ON_NODE_1[0], ON_NODE_1[1]]).await
}

/// Signed with the dev cluster's own key, since Kubernetes issues no token for less than ten minutes.
async fn expiring_in(seconds: i64) -> Result<String> {
    let real = token_of_node_1().await?;
    let [header, claims, _] = real.split('.').collect::<Vec<_>>()[..] else { bail!("not a token") };
    let mut claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims)?)?;
    claims["exp"] = json!(Timestamp::now().as_second() + seconds);
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));

    let export = "openssl pkcs8 -topk8 -nocrypt -in /pki/tokens.key -outform DER | base64 -w0";
    let (key, random) = (Service::new("control-plane").shell().sh(export, &[]).await?, SystemRandom::new());
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &BASE64_STANDARD.decode(key)?, &random);
    let signature = key.ok().and_then(|key| key.sign(&random, signed.as_bytes()).ok()).context("cannot sign")?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

/// A client with node-1's token, and the errors that the server sends it.
async fn as_node_1(c: &Cluster) -> Result<(Client, mpsc::UnboundedReceiver<String>)> {
    let (sender, errors) = mpsc::unbounded_channel();
    let options = ConnectOptions::with_token(token_of_node_1().await?).event_callback(move |event| {
        if let Event::ServerError(error) = event {
            sender.send(error.to_string()).ok();
        }
        std::future::ready(())
    });
    Ok((c.connect_to_nats(1, options).await?, errors))
}

#[tokio::test]
async fn only_a_current_token_of_an_agent_on_a_node_gets_in() -> Result<()> {
    let c = Cluster::shared().await?;
    let good = token_of_node_1().await?;
    let (signed, _) = good.rsplit_once('.').context("not a token")?;
    let cases = [
        (None, "it showed no ServiceAccount token"),
        (Some("junk".into()), "it showed no ServiceAccount token"),
        (Some(expiring_in(-1).await?), "its token has expired"),
        (Some(token("keelstone-agent", &ON_NODE_1).await?), "is invalid for the target audiences"),
        (Some(token("default", &[AUDIENCE, ON_NODE_1[0], ON_NODE_1[1]]).await?), "keelstone:default, not of"),
        (Some(token("keelstone-agent", &[AUDIENCE]).await?), "its token names no node"),
        (Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode([1; 64]))), "does not accept its token"),
    ];
    for server in 0..NATS_PORTS.len() {
        for (token, why) in cases.clone() {
            let refusals = async || anyhow::Ok(c.controller().log().await?.matches(why).count());
            let before = refusals().await?;
            let options = token.map_or_else(ConnectOptions::new, ConnectOptions::with_token);
            let error = c.connect_to_nats(server, options).await.err().with_context(|| format!("got in: {why}"))?;
            assert_eq!(error.downcast::<ConnectError>()?.kind(), ConnectErrorKind::AuthorizationViolation, "{why}");
            assert!(refusals().await? > before, "no controller logged that {why}");
        }
        for token in [good.clone(), expiring_in(60).await?] {
            c.connect_to_nats(server, ConnectOptions::with_token(token)).await?;
        }
    }
    assert!(!c.controller().log().await?.contains(signed), "a token is in the log");
    c.finish().await
}

#[tokio::test]
async fn nats_takes_no_client_without_tls() -> Result<()> {
    let c = Cluster::shared().await?;
    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", NATS_PORTS[0])).await?;
    let login = json!({"auth_token": token_of_node_1().await?});
    stream.write_all(format!("CONNECT {login}\r\nPING\r\n").as_bytes()).await?;
    let mut answer = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut answer)).await?.ok();
    let answer = String::from_utf8_lossy(&answer);
    assert!(answer.contains(r#""tls_required":true"#) && !answer.contains("PONG"), "{answer}");
    c.finish().await
}

#[tokio::test]
async fn an_agent_can_neither_read_another_nodes_orders_nor_speak_for_it() -> Result<()> {
    let c = Cluster::shared().await?;
    let ((agent, mut errors), mut everything) = (as_node_1(&c).await?, c.nats_client().await?.subscribe(">").await?);
    let mut refused = async |subject: &str| {
        let error = timeout(PATIENCE, errors.recv()).await?.context("closed")?;
        ensure!(
            error.to_lowercase().contains("permissions violation") && error.contains(subject),
            "{subject}: {error}"
        );
        Ok(())
    };
    let mut foreign = Vec::new();
    for subject in ["keelstone.v1.down.node-2.>", "keelstone.v1.down.*.order", "keelstone.v1.up.>", "$SYS.>", ">"] {
        foreign.push(agent.subscribe(subject).await?);
        refused(subject).await?;
    }
    let mut own = agent.subscribe("keelstone.v1.down.node-1.order").await?;
    for subject in [
        "keelstone.v1.up.node-2.report",
        "keelstone.v1.down.node-2.order",
        "keelstone.v1.down.node-1.order",
        "$SYS.REQ.USER.AUTH",
    ] {
        agent.publish(subject, "forged".into()).await?;
        refused(subject).await?;
    }

    // Orders flow to both nodes. Its own arrives after the other's, so the other's would have come by then.
    for node in ["node-2", "node-1"] {
        c.create(claim(node, "4Mi").on(node)).await?;
        state::<LocalVolume>(&c, &c.bound(node).await?, "Ready").await?;
    }
    timeout(PATIENCE, own.next()).await?.context("no order of its own")?;
    assert!(foreign.iter_mut().all(|it| it.next().now_or_never().flatten().is_none()));
    let seen: Vec<_> = std::iter::from_fn(|| everything.next().now_or_never().flatten()).collect();
    assert!(seen.iter().any(|message| message.subject.as_str() == "keelstone.v1.down.node-2.order"));
    assert!(seen.iter().all(|message| message.payload != "forged"));
    c.finish().await
}

#[tokio::test]
async fn an_agent_cannot_steer_a_reply_to_another_node() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let ((agent, _), observer) = (as_node_1(&c).await?, c.nats_client().await?);
    let mut down = observer.subscribe("keelstone.v1.down.>").await?;
    let target = "keelstone.v1.down.node-2.steered";
    // A heartbeat from an unknown session is the one message that makes the controller answer.
    let heartbeat = Up { session: Session(7), sequence: 1, body: UpBody::Heartbeat(Digest(0)) }.encode();
    eventually("the controller's answer", PATIENCE, async || {
        agent.publish_with_reply("keelstone.v1.up.node-1.heartbeat", target, heartbeat.clone().into()).await?;
        let answer = timeout(Duration::from_secs(2), down.next()).await?.context("closed")?;
        assert_eq!(answer.subject.as_str(), "keelstone.v1.down.node-1.resync");
        assert!(matches!(Down::decode(&answer.payload)?, Down::Resync { .. }));
        Ok(())
    })
    .await?;
    c.create(claim("after", "4Mi").on("node-2")).await?;
    loop {
        let subject = timeout(PATIENCE, down.next()).await?.context("closed")?.subject;
        assert_ne!(subject.as_str(), target);
        if subject.ends_with("node-2.order") {
            return c.finish().await;
        }
    }
}

#[tokio::test]
async fn an_agents_token_has_no_kubernetes_rights() -> Result<()> {
    let c = Cluster::shared().await?;
    let with_token = async |token: &str, argv: &[&str]| {
        let server = ["kubectl", "--server=https://10.231.0.10:6443", "--certificate-authority=/pki/ca.crt"];
        Service::new("control-plane").shell().with(&server).with(&["--token", token]).output(argv).await
    };
    let refusal = with_token(&token_of_node_1().await?, &["get", "--raw", "/api/v1/nodes/node-1"]).await?;
    assert!(refusal.stderr.contains("You must be logged in"), "{refusal:?}");

    // Even a token that is meant for the API server can do no more than that of an account that nobody has heard of.
    let list = ["auth", "can-i", "--list", "--namespace", NAMESPACE];
    let rights = async |account| anyhow::Ok(with_token(&token(account, &[]).await?, &list).await?.stdout);
    assert_eq!(rights("keelstone-agent").await?, rights("default").await?);
    assert!(rights("keelstone-controller").await?.contains("localvolumes"));
    c.finish().await
}

#[tokio::test]
async fn an_agent_is_cut_off_when_its_token_expires_and_returns_with_the_rotated_one() -> Result<()> {
    let c = Cluster::exclusive().await?;
    let node = c.node("node-1");
    node.sh(r#"echo "$1" >/run/short-token"#, &[&expiring_in(8).await?]).await?;
    node.agent().restart_with(&[], &["--nats-token", "/run/short-token"]).await?;
    eventually("the agent to get in", PATIENCE, async || node.agent_is_ready().await).await?;
    let pid = node.agent().pid().await?;
    unready(&node, "NATS refused the token").await?;

    node.run(&["cp", "/var/run/keelstone/token/token", "/run/short-token"]).await?;
    eventually("the agent to return", PATIENCE, async || node.agent_is_ready().await).await?;
    state::<LocalStorageNode>(&c, "node-1", "Ready").await?;
    c.create(claim("data", "4Mi").on("node-1")).await?;
    c.bound("data").await?;
    assert_eq!(node.agent().pid().await?, pid);
    c.finish().await
}
