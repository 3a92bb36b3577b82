//! Finding out which node an agent's token stands for.

use std::cell::RefCell;
use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use k8s_openapi::jiff::Timestamp;
use keelstone_model::NodeName;
use kube::api::PostParams;
use kube::{Api, Client};

use crate::daemon::kubernetes::promptly;

/// Kubernetes itself takes no token that was made for this audience.
const AUDIENCE: &str = "bus.keelstone.io";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";
/// The longest that a token goes on working after its pod is deleted.
const TRUST_SECONDS: i64 = 3600;

#[derive(Clone)]
pub(super) struct Pass {
    pub node: NodeName,
    /// In Unix seconds. NATS ends the connection then, and the agent comes back with its current token.
    pub until: i64,
}

pub(super) enum Verdict {
    Accepted(Pass),
    Refused(String),
    /// The API server could not say.
    Unchecked(String),
}

pub(in crate::daemon) struct Tokens {
    reviews: Api<TokenReview>,
    agent: String,
    /// One token a node, so that a restart of NATS costs the API server nothing.
    accepted: RefCell<HashMap<String, Pass>>,
}

impl Tokens {
    pub fn new(client: &Client, namespace: &str, service_account: &str) -> Self {
        let agent = format!("system:serviceaccount:{namespace}:{service_account}");
        Self { reviews: Api::all(client.clone()), agent, accepted: RefCell::default() }
    }

    pub(super) async fn check(&self, token: &str) -> Verdict {
        let now = Timestamp::now().as_second();
        if let Some(pass) = self.accepted.borrow().get(token).filter(|pass| now < pass.until) {
            return Verdict::Accepted(pass.clone());
        }
        // Kubernetes would allow a minute more.
        let expiry = match expiry_of(token) {
            None => return Verdict::Refused("it showed no ServiceAccount token".into()),
            Some(expiry) if expiry <= now => return Verdict::Refused("its token has expired".into()),
            Some(expiry) => expiry,
        };
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: Some(vec![AUDIENCE.into()]) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let status = match promptly(self.reviews.create(&PostParams::default(), &review)).await {
            Ok(review) => review.status.unwrap_or_default(),
            Err(error) => return Verdict::Unchecked(format!("{error:#}")),
        };
        match self.node_of(status) {
            Ok(node) => {
                let (pass, mut accepted) =
                    (Pass { node, until: expiry.min(now + TRUST_SECONDS) }, self.accepted.borrow_mut());
                accepted.retain(|_, held| held.node != pass.node && now < held.until);
                accepted.insert(token.into(), pass.clone());
                Verdict::Accepted(pass)
            }
            Err(why) => Verdict::Refused(why),
        }
    }

    fn node_of(&self, status: TokenReviewStatus) -> Result<NodeName, String> {
        if status.authenticated != Some(true) {
            return Err(format!("Kubernetes does not accept its token: {:.300}", status.error.unwrap_or_default()));
        }
        if !status.audiences.unwrap_or_default().iter().any(|audience| audience == AUDIENCE) {
            return Err(format!("its token is not for the audience {AUDIENCE}"));
        }
        let user = status.user.unwrap_or_default();
        let name = user.username.unwrap_or_default();
        if name != self.agent {
            return Err(format!("its token is that of {name}, not of {}", self.agent));
        }
        let node = user.extra.unwrap_or_default().remove(NODE_CLAIM).and_then(|mut names| names.pop()?.parse().ok());
        node.ok_or_else(|| "its token names no node; it must be a pod's, from Kubernetes 1.30 or later".into())
    }
}

/// Unverified. The review covers it, as it covers the whole token.
fn expiry_of(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()
}
