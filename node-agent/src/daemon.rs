//! Connects the agent to the bus, kubelet, udev and the clock.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use keelstone_model::{DRIVER, Down, NodeName, Session, Up};
use keelstone_proto::bus::{Bus, Received};
use keelstone_proto::csi::{serve_node, serve_registration};
use keelstone_telemetry::Metrics;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::csi::{Call, Calls};
use crate::host::Host;
use crate::linux::{Linux, hot_plug_events};
use crate::options::Options;
use crate::reconcile::{Agent, Answer, CallId, Finished, Settings};

const TICK: Duration = Duration::from_millis(200);
/// How long an exit waits for jobs. Any of them may be cut short safely.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Runs until SIGTERM or SIGINT, and leaves every mount and device as it is.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut terminated = pin!(keelstone_telemetry::terminated()?);
    let root = &options.kubelet_root;
    ensure!(root.is_dir(), "{} is not kubelet's root directory; set --kubelet-root", root.display());
    let host = Arc::new(Linux::open(&options)?);
    let settings = settings(&options)?;
    let node = settings.node.clone();
    let metrics = Metrics::default();
    if let Some(address) = options.metrics_address {
        metrics.serve(address).await?;
    }
    let mut device_events = hot_plug_events().context("cannot listen for udev events")?;
    let session = Session(host.random_id().as_u64_pair().1);
    let agent = Agent::new(settings, session, host.read_ledger()?, Instant::now());

    let (calls, mut incoming) = mpsc::channel(64);
    let socket = root.join("plugins").join(DRIVER).join("csi.sock");
    let serving = serve_node(&socket, node.clone(), Calls(calls)).with_context(|| socket.display().to_string())?;
    let (mut serving, mut registration) = (pin!(serving), Box::pin(serve_registration(root, &socket)));
    let bus = Bus::for_agent(&options.nats_url, &node).await.map_err(|error| anyhow!("--nats-url: {error}"))?;
    tracing::info!("serving node {node}");

    let mut daemon =
        Daemon { agent, host, bus, node, metrics, jobs: JoinSet::new(), replies: HashMap::new(), calls: 0 };
    let mut tick = tokio::time::interval(TICK);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = &mut terminated => break,
            result = &mut serving => bail!("the CSI socket stopped: {result:?}"),
            error = &mut registration => bail!("cannot offer the driver to kubelet: {error}"),
            Some(finished) = daemon.jobs.join_next() => daemon.agent.finish(finished?, Instant::now()),
            Some(call) = incoming.recv() => daemon.call(call),
            Some((major, minor)) = device_events.recv() => daemon.agent.device_changed(major, minor, Instant::now()),
            received = daemon.bus.receive() => daemon.receive(received.context("the NATS client has closed")?),
            _ = tick.tick() => {}
        }
        daemon.step();
    }
    tracing::info!("stopping; mounts stay as they are");
    drop(registration);
    tokio::time::timeout(EXIT_GRACE, daemon.jobs.join_all()).await.ok();
    Ok(())
}

fn settings(options: &Options) -> anyhow::Result<Settings> {
    let node = match &options.node_name {
        Some(node) => node.clone(),
        None => sysinfo::System::host_name().unwrap_or_default().parse().context("set --node-name")?,
    };
    Ok(Settings {
        node,
        address: options.storage_address.map(|address| address.to_string()).unwrap_or_default(),
        pool: options.file_pool.as_ref().map(|pool| (pool.class, pool.path.display().to_string())),
        mounts: options.state_dir.canonicalize()?.join("mounts"),
        wipe_rate: options.wipe_rate,
    })
}

struct Daemon {
    agent: Agent,
    host: Arc<Linux>,
    bus: Bus<Down, Up>,
    node: NodeName,
    metrics: Metrics,
    jobs: JoinSet<Finished>,
    replies: HashMap<u64, oneshot::Sender<Answer>>,
    calls: u64,
}

impl Daemon {
    fn call(&mut self, call: Call) {
        self.calls += 1;
        self.replies.insert(self.calls, call.reply);
        self.agent.call(CallId(self.calls), &call.volume, call.request, Instant::now());
    }

    fn receive(&mut self, received: Received<Down>) {
        match received {
            Received::Message(_, envelope) => {
                if let Err(rejected) = self.agent.receive(envelope, Instant::now()) {
                    self.metrics.count_dropped(rejected.reason());
                }
            }
            Received::Dropped(why) => {
                tracing::debug!("dropped a message: {why}");
                self.metrics.count_dropped(why.reason());
            }
            Received::Link(true) => self.agent.reconnected(Instant::now()),
            Received::Link(false) => {}
        }
    }

    fn step(&mut self) {
        let output = self.agent.step(Instant::now());
        for job in output.jobs {
            let host = self.host.clone();
            self.jobs.spawn_blocking(move || job.run(host.as_ref()));
        }
        for envelope in output.messages {
            self.bus.send(&self.node, envelope);
        }
        for (CallId(call), answer) in output.answers {
            // Kubelet may have stopped waiting.
            self.replies.remove(&call).map(|reply| reply.send(answer));
        }
    }
}
