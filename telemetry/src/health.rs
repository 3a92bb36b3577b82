//! Whether a program is ready, and if not, the one sentence that says why.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;

const RETRY: Duration = Duration::from_secs(1);

/// What a program needs. When several fail, the first is the likeliest cause of the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Start,
    Kubernetes,
    Watches,
    Kubelet,
    Bus,
}

#[derive(Clone)]
pub struct Health(watch::Sender<BTreeMap<Check, String>>);

impl Default for Health {
    fn default() -> Self {
        let starting = [(Check::Start, "it is starting".into()), (Check::Bus, "it is connecting to NATS".into())];
        Self(watch::Sender::new(starting.into()))
    }
}

impl Health {
    pub fn problem(&self) -> Option<String> {
        self.0.borrow().values().next().cloned()
    }

    pub fn passes(&self, check: Check) -> bool {
        !self.0.borrow().contains_key(&check)
    }

    /// Not ready yet, which is no news.
    pub fn expect(&self, check: Check, doing: &str) {
        self.0.send_modify(|problems| drop(problems.insert(check, doing.into())));
    }

    /// Logs a problem once, however often it is reported.
    pub fn report(&self, check: Check, problem: Option<String>) {
        self.0.send_modify(|problems| match problem {
            Some(problem) if problems.get(&check) != Some(&problem) => {
                tracing::warn!("not ready: {problem}");
                problems.insert(check, problem);
            }
            None if problems.remove(&check).is_some() && problems.is_empty() => tracing::info!("ready"),
            _ => {}
        });
    }

    /// Reports whatever a channel holds, from its next change on.
    pub fn follow(&self, check: Check, mut problem: watch::Receiver<Option<String>>) {
        let health = self.clone();
        tokio::spawn(async move {
            while problem.changed().await.is_ok() {
                health.report(check, problem.borrow_and_update().clone());
            }
        });
    }

    /// Repeats a step of starting until it works. Exiting would hide the cause behind a crash loop.
    pub async fn insist<T>(&self, mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => self.report(Check::Start, Some(format!("{error:#}"))),
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
