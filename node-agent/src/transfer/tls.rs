//! TLS 1.3 between agents. No authority is involved: orders name the keys that may talk to each other.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, CommonState, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    ServerConnection, SignatureScheme,
};

use crate::host::HostResult;

/// Made at each start, and kept only in memory.
pub struct Identity {
    pub key: String,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

fn key_of(certificate: &CertificateDer) -> String {
    STANDARD_NO_PAD.encode(digest(&SHA256, certificate))
}

/// The key that the other end has proved to have. Nothing is sent or believed before it has been compared.
pub(super) fn peer_key(connection: &CommonState) -> Option<String> {
    connection.peer_certificates().filter(|_| !connection.is_handshaking())?.first().map(key_of)
}

impl Identity {
    pub fn generate() -> HostResult<Self> {
        let made = rcgen::generate_simple_self_signed(["keelstone-agent".to_owned()])?;
        let (chain, key) =
            (vec![made.cert.der().clone()], PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()));
        #[expect(deprecated, reason = "ring is what the NATS client is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let any = Arc::new(AnyKey(provider.signature_verification_algorithms));
        let client = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13])?;
        let client = client.dangerous().with_custom_certificate_verifier(any.clone());
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
        let mut server = server.with_client_cert_verifier(any).with_single_cert(chain.clone(), key.clone_key())?;
        server.send_tls13_tickets = 0;
        Ok(Self {
            key: key_of(made.cert.der()),
            client: client.with_client_auth_cert(chain, key)?.into(),
            server: server.into(),
        })
    }

    pub(super) fn as_client(&self) -> HostResult<ClientConnection> {
        Ok(ClientConnection::new(self.client.clone(), "keelstone-agent".try_into()?)?)
    }

    pub(super) fn as_server(&self) -> HostResult<ServerConnection> {
        Ok(ServerConnection::new(self.server.clone())?)
    }
}

/// Checks that the other end holds its certificate's private key, and leaves the certificate to [`peer_key`].
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, Error>;

/// The two traits have these methods in common.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            by: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Signed {
            verify_tls13_signature(message, by, signed, &self.0)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_schemes()
        }
    };
}

impl ServerCertVerifier for AnyKey {
    check_signatures!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for AnyKey {
    check_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}
