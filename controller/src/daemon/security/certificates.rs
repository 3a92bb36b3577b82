//! The cluster's own certificate authority, and the certificate that it gives NATS.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

const AUTHORITY_LIFE: Duration = Duration::days(50 * 365);
/// Long, because NATS reads a new certificate only when it restarts.
const SERVER_LIFE: Duration = Duration::days(10 * 365);
const RENEW_BEFORE: Duration = Duration::days(5 * 365);
/// For machines whose clocks are behind.
const BACKDATE: Duration = Duration::days(1);

/// A certificate and its private key, as PEM.
pub(super) struct Pair {
    pub certificate: String,
    pub key: String,
}

fn parameters(
    names: Vec<String>,
    title: &str,
    life: Duration,
    now: OffsetDateTime,
) -> anyhow::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, title);
    (parameters.not_before, parameters.not_after) = (now - BACKDATE, now + life);
    Ok(parameters)
}

pub(super) fn new_authority(now: OffsetDateTime) -> anyhow::Result<Pair> {
    let (mut parameters, key) = (parameters(Vec::new(), "Keelstone bus", AUTHORITY_LIFE, now)?, KeyPair::generate()?);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(Pair { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// Good for clients and for the routes between servers.
pub(super) fn issue(authority: &Pair, names: &BTreeSet<String>, now: OffsetDateTime) -> anyhow::Result<Pair> {
    let signer = KeyPair::from_pem(&authority.key).context("ca.key is not a PKCS #8 key")?;
    let (_, pem) = parse_x509_pem(authority.certificate.as_bytes()).context("ca.crt is not a certificate")?;
    ensure!(pem.parse_x509()?.public_key().raw == signer.subject_public_key_info(), "ca.key is not the key of ca.crt");
    let issuer = Issuer::from_ca_cert_pem(&authority.certificate, signer)?;

    let (mut parameters, key) =
        (parameters(names.iter().cloned().collect(), "keelstone-nats", SERVER_LIFE, now)?, KeyPair::generate()?);
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    parameters.use_authority_key_identifier_extension = true;
    Ok(Pair { certificate: parameters.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

/// A wildcard stands for a StatefulSet's pod, so that a server added later finds its name there already.
pub(super) fn names_for<'a>(hosts: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let name = |host: &str| match host.split_once('.') {
        Some((_, domain)) if domain.contains('.') && host.parse::<IpAddr>().is_err() => format!("*.{domain}"),
        _ => host.to_owned(),
    };
    hosts.chain(["localhost"]).map(name).collect()
}

/// When the certificate expires, if it has all these names and is not due for renewal.
pub(super) fn good_until(certificate: &str, names: &BTreeSet<String>, now: OffsetDateTime) -> Option<OffsetDateTime> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).ok()?;
    let certificate = pem.parse_x509().ok()?;
    let text = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    };
    let held = certificate.subject_alternative_name().ok()??.value.general_names.iter().filter_map(text).collect();
    Some(certificate.validity().not_after.to_datetime())
        .filter(|&end| names.is_subset(&held) && now + RENEW_BEFORE < end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_kept_until_it_is_old_or_lacks_a_name() {
        let (now, names) = (OffsetDateTime::now_utc(), |hosts: &[&str]| names_for(hosts.iter().copied()));
        let first = names(&["nats-0.nats.storage.svc", "10.0.0.1", "fd00::1"]);
        let certificate = issue(&new_authority(now).unwrap(), &first, now).unwrap().certificate;
        assert!(good_until(&certificate, &first, now).is_some());
        assert!(good_until(&certificate, &names(&["nats-1.nats.storage.svc"]), now).is_some());
        assert_eq!(good_until(&certificate, &names(&["nats-0.nats.other.svc"]), now), None);
        assert_eq!(good_until(&certificate, &first, now + SERVER_LIFE - RENEW_BEFORE), None);
        assert_eq!(good_until("junk", &first, now), None);
    }

    #[test]
    fn an_authority_with_another_key_is_refused() {
        let now = OffsetDateTime::now_utc();
        let mixed = Pair { key: new_authority(now).unwrap().key, ..new_authority(now).unwrap() };
        let error = issue(&mixed, &names_for([].into_iter()), now).err().unwrap();
        assert_eq!(error.to_string(), "ca.key is not the key of ca.crt");
    }
}
