//! A program's one connection to NATS, which always uses TLS and logs in.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use async_nats::rustls::pki_types::CertificateDer;
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::{ClientConfig, RootCertStore};
use async_nats::{
    Auth, AuthError, Client, ClientError, ConnectErrorKind, ConnectOptions, Event, ReconnectToServer, ServerAddr,
};
use futures::future::select_ok;
use keelstone_model::Invalid;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const LOST_AFTER: Duration = Duration::from_secs(15);
/// When a thousand agents log in at once, an attempt that is given up only lengthens the queue.
const CONNECTING: Duration = Duration::from_secs(10);
const GREETING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Server(ServerAddr);

impl Server {
    pub fn host(&self) -> &str {
        self.0.host()
    }
}

impl FromStr for Server {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let address = text.trim().to_ascii_lowercase().parse::<ServerAddr>().ok();
        let is_plain =
            |it: &ServerAddr| !it.is_websocket() && !it.has_user_pass() && it.clone().into_inner().has_host();
        address.filter(is_plain).map(Self).ok_or_else(|| Invalid("write a server as tls://HOST:PORT".into()))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.0.host(), self.0.port())
    }
}

pub enum Login {
    /// A file that kubelet rewrites, so it is read at each connection.
    Token(PathBuf),
    /// The seed of an NKey.
    Key(String),
}

/// The only authority whose certificates a server may show.
pub enum Trust {
    File(PathBuf),
    Pem(String),
}

pub struct Link {
    client: Client,
    problem: watch::Receiver<Option<String>>,
}

impl Link {
    /// Returns at once, and keeps trying to reach a server for ever.
    pub async fn open(servers: &[Server], name: &str, login: Login, trust: Trust) -> io::Result<Self> {
        let (report, problem) = watch::channel(Some("it is connecting to NATS".to_owned()));
        let (io_error, last_io_error) = watch::channel(String::from("trying again"));
        let explain = explainer(servers, &login, last_io_error);
        // Events name only the kind of an I/O error, and a bad certificate is one. Its text is in the list of servers.
        let before_attempt = move |servers: Vec<async_nats::Server>, _| {
            let prefix = format!("{}: ", ConnectErrorKind::Io);
            if let Some(text) = servers.iter().find_map(|it| it.last_error.as_ref()?.strip_prefix(&prefix)) {
                io_error.send_replace(text.to_owned());
            }
            first_to_greet(servers.into_iter().map(|server| server.addr).collect())
        };
        let on_event = move |event| {
            match event {
                Event::Connected => drop(report.send_replace(None)),
                Event::Disconnected => drop(report.send_replace(Some(explain("the connection broke")))),
                // An attempt has failed. `Disconnected` is lost if the client's queue of events is full.
                Event::ClientError(ClientError::Other(why)) => drop(report.send_replace(Some(explain(&why)))),
                // There is one for each dropped message.
                Event::SlowConsumer(_) => tracing::debug!("NATS: a subscription is full"),
                other => tracing::info!("NATS: {other}"),
            }
            std::future::ready(())
        };
        // A controller has to be back first: no agent's login is answered without it.
        let most_steps = if matches!(login, Login::Key(_)) { 1 } else { 8 };
        let options = trusting(logging_in(login), trust)?
            .name(name)
            .require_tls(true)
            .ignore_discovered_servers()
            .retry_on_initial_connect()
            // Bounds what a flood can take. Heartbeats repair whatever is dropped.
            .subscription_capacity(4096)
            // The default takes minutes to notice a silent break.
            .ping_interval(Duration::from_secs(2))
            .connection_timeout(CONNECTING)
            // Jitter keeps a restarted server from meeting every agent at once.
            .reconnect_delay_callback(move |attempts| {
                Duration::from_millis(fastrand::u64(..=250 * attempts.clamp(1, most_steps) as u64))
            })
            .reconnect_to_server_callback(before_attempt)
            .event_callback(on_event);
        let addresses: Vec<ServerAddr> = servers.iter().map(|server| server.0.clone()).collect();
        Ok(Self { client: options.connect(addresses).await.map_err(io::Error::other)?, problem })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Why there is no connection, in one sentence, or `None` while there is one.
    pub fn problem(&self) -> watch::Receiver<Option<String>> {
        self.problem.clone()
    }

    /// Ends once there has been no connection for longer than a move to another server takes.
    pub async fn lost(&self) {
        let mut problem = self.problem();
        while problem.wait_for(Option::is_some).await.is_ok()
            && timeout(LOST_AFTER, problem.wait_for(Option::is_none)).await.is_ok_and(|back| back.is_ok())
        {}
    }
}

/// Left to itself, the client would often try the server that has just fallen silent, and wait long for it.
async fn first_to_greet(servers: Vec<ServerAddr>) -> Option<ReconnectToServer> {
    async fn greeting(addr: ServerAddr) -> Result<ServerAddr, ()> {
        // Otherwise the nearest would get every client.
        sleep(Duration::from_millis(fastrand::u64(..50))).await;
        let stream = TcpStream::connect((addr.host(), addr.port())).await.map_err(drop)?;
        stream.peek(&mut [0]).await.is_ok_and(|count| count > 0).then_some(addr).ok_or(())
    }
    (servers.len() > 1).then_some(())?;
    let race = select_ok(servers.into_iter().map(|addr| Box::pin(greeting(addr))));
    let (addr, _) = timeout(GREETING, race).await.ok()?.ok()?;
    Some(ReconnectToServer { addr, delay: None })
}

fn logging_in(login: Login) -> ConnectOptions {
    match login {
        Login::Key(seed) => ConnectOptions::with_nkey(seed),
        Login::Token(path) => ConnectOptions::with_auth_callback(move |_| {
            let read = tokio::fs::read_to_string(path.clone());
            async move {
                let mut auth = Auth::new();
                auth.token = Some(read.await.map_err(AuthError::new)?.trim().to_owned());
                Ok(auth)
            }
        }),
    }
}

fn trusting(options: ConnectOptions, trust: Trust) -> io::Result<ConnectOptions> {
    match trust {
        Trust::File(path) => Ok(options.add_root_certificates(path)),
        Trust::Pem(pem) => {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
                roots.add(certificate.map_err(io::Error::other)?).map_err(io::Error::other)?;
            }
            #[expect(deprecated, reason = "ring is what the NATS and Kubernetes clients are built with")]
            let provider = async_nats::rustls::crypto::ring::default_provider();
            let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
            Ok(options.tls_client_config(
                config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth(),
            ))
        }
    }
}

/// Turns the client's name for a failure into a sentence.
fn explainer(servers: &[Server], login: &Login, io_error: watch::Receiver<String>) -> impl Fn(&str) -> String + use<> {
    let servers = servers.iter().map(Server::to_string).collect::<Vec<_>>().join(" or ");
    let (unreadable, refused) = match login {
        Login::Token(path) => (
            format!("cannot read the token for NATS from {}", path.display()),
            "NATS refused the token: either no controller is running, or its log says why",
        ),
        Login::Key(_) => (
            "cannot sign with the controller's key for NATS".to_owned(),
            "NATS refused the controller's key: restart NATS with the auth.conf of the Secret keelstone-nats",
        ),
    };
    move |why| {
        let is = |kind: ConnectErrorKind| why == kind.to_string();
        match why {
            _ if is(ConnectErrorKind::Authentication) => unreadable.clone(),
            _ if is(ConnectErrorKind::AuthorizationViolation) => refused.to_owned(),
            _ if is(ConnectErrorKind::Io) => format!("cannot reach NATS at {servers}: {}", *io_error.borrow()),
            _ if is(ConnectErrorKind::Dns) => format!("cannot reach NATS at {servers}: the name does not resolve"),
            _ => format!("cannot reach NATS at {servers}: {why}"),
        }
    }
}

#[test]
fn a_server_is_read_as_people_type_it() {
    for text in ["tls://nats.example:4222", " TLS://NATS.example\r\n", "nats.example", "nats://nats.example:4222"] {
        assert_eq!(text.parse::<Server>().map(|server| server.to_string()), Ok("nats.example:4222".into()), "{text}");
    }
    for text in ["", "tls://", "http://nats", "ws://nats", "tls://me:secret@nats", "nats:port"] {
        assert!(text.parse::<Server>().is_err(), "{text}");
    }
}

#[tokio::test]
async fn a_server_that_is_silent_or_hangs_up_is_passed_over() {
    use std::io::Write;
    let listeners = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let servers = listeners.each_ref().map(|it| it.local_addr().unwrap().to_string().parse::<ServerAddr>().unwrap());
    let [_silent, rude, well] = listeners;
    std::thread::spawn(move || rude.incoming().for_each(drop));
    std::thread::spawn(move || well.incoming().flatten().for_each(|mut client| drop(client.write_all(b"INFO"))));
    for _ in 0..10 {
        assert_eq!(first_to_greet(servers.to_vec()).await.unwrap().addr, servers[2]);
    }
}
