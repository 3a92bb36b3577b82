//! NATS's auth callout: the server asks who a new client is, and what it may do.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_nats::{Client, Message};
use futures::StreamExt;
use keelstone_proto::bus::{down_subject, up_subject};
use keelstone_telemetry::{Metrics, Tally};
use nats_jwt_rs::authorization::AuthResponse;
use nats_jwt_rs::user::User;
use nats_jwt_rs::{Claim, Claims};
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Tokens;
use super::tokens::{Pass, Verdict};
use crate::daemon::election::Election;

/// No agent may publish here.
const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
/// The account of every client, in a server that defines none.
const ACCOUNT: &str = "$G";
const AT_ONCE: usize = 32;
/// How long a standby holds back its answer. A third answer at the same moment can block the server.
const HOLD_BACK_MILLISECONDS: Range<u64> = 20..120;

/// The library's own type insists on fields that servers leave out.
#[derive(Clone, Serialize, Deserialize)]
struct Request {
    user_nkey: String,
    connect_opts: Value,
    client_info: Value,
}

impl Claim for Request {
    fn validate() {}
}

pub(in crate::daemon) struct Callout<'a> {
    client: &'a Client,
    signer: &'a KeyPair,
    tokens: Tokens,
    logins: Tally,
}

impl<'a> Callout<'a> {
    pub fn new(client: &'a Client, signer: &'a KeyPair, tokens: Tokens, metrics: &Metrics) -> Self {
        let results = ["accepted", "refused", "unchecked"];
        Self { client, signer, tokens, logins: metrics.tally("bus_logins", "Logins to NATS", "result", &results) }
    }

    /// Every replica answers every request and the first answer counts, so a stalled replica holds up nobody.
    pub async fn serve(&self, election: &Election) -> anyhow::Result<()> {
        let answer = async |message| {
            if !election.is_leading() {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(HOLD_BACK_MILLISECONDS))).await;
            }
            if let Err(error) = self.answer(message).await {
                tracing::warn!("cannot answer NATS about a login: {error:#}");
            }
        };
        self.client.subscribe(SUBJECT).await?.for_each_concurrent(AT_ONCE, answer).await;
        bail!("the NATS client has closed")
    }

    async fn answer(&self, message: Message) -> anyhow::Result<()> {
        let request = Claims::<Request>::decode(str::from_utf8(&message.payload)?)?;
        ensure!(request.sub == self.signer.public_key(), "the server's auth.conf names another issuer");
        let Request { user_nkey, connect_opts, client_info } = request.nats;
        let mut response = AuthResponse::generic_claim(user_nkey.clone());
        response.aud = Some(request.iss);
        match self.tokens.check(connect_opts["auth_token"].as_str().unwrap_or_default()).await {
            Verdict::Accepted(pass) => {
                self.logins.count("accepted");
                response.nats.jwt = user(user_nkey, &pass).encode(self.signer)?;
            }
            Verdict::Refused(why) => {
                self.logins.count("refused");
                tracing::warn!("refused a login to NATS from {}: {why}", client_info["host"].as_str().unwrap_or("?"));
                response.nats.error = why;
            }
            // Silence lets the other replica answer, which may still reach the API server.
            Verdict::Unchecked(why) => {
                self.logins.count("unchecked");
                bail!("{why}");
            }
        }
        let reply = message.reply.context("the request has no reply subject")?;
        Ok(self.client.publish(reply, response.encode(self.signer)?.into()).await?)
    }
}

/// An agent speaks only under its own `up` tree and hears only its own `down` tree. It may not reply to anything.
fn user(nkey: String, pass: &Pass) -> Claims<User> {
    let mut user = User::new_claims(pass.node.to_string(), nkey);
    (user.aud, user.exp) = (Some(ACCOUNT.into()), Some(pass.until));
    let permissions = &mut user.nats.permissions.permissions;
    permissions.publish.allow = vec![up_subject(&pass.node, ">")];
    permissions.subscribe.allow = vec![down_subject(&pass.node, ">")];
    user
}
