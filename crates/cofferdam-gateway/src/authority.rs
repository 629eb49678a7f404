//! Certificates: those that the host trusts, and the sandbox's own authority, which signs for hosts that have a secret.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_api::spec::Host;
use cofferdam_api::tls;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The host's own programs may be given more authorities through these.
const VARIABLES: [&str; 6] = [
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];
const DAY: Duration = Duration::from_secs(86_400);

/// Only certificates are read, so a key in the same file stays on the host.
pub fn of_the_host() -> Vec<CertificateDer<'static>> {
    let files = std::collections::BTreeSet::from_iter(VARIABLES.iter().filter_map(std::env::var_os));
    let named = files.iter().filter_map(|path| CertificateDer::pem_file_iter(path).ok());
    let mut all =
        Vec::from_iter(named.flat_map(|file| file.map_while(Result::ok)).chain(tls::system_authorities()));
    all.sort_by(|one, other| one.cmp(other));
    all.dedup();
    all
}

pub fn pem(certificate: &CertificateDer) -> String {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

/// For a sandbox's authority. It is kept, so that running programs trust a gateway that was started again.
pub fn new_key() -> Result<Vec<u8>, Box<dyn Error>> {
    Ok(KeyPair::generate()?.serialize_der())
}

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    host_key: KeyPair,
}

impl Authority {
    pub fn new(key: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, "Cofferdam gateway");
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(own, KeyPair::try_from(key)?)?,
            host_key: KeyPair::generate()?,
        })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    pub fn stand_in_for(
        &self,
        host: &Host,
        protocol: Option<&[u8]>,
    ) -> Result<Arc<ServerConfig>, Box<dyn Error>> {
        let mut leaf = CertificateParams::new([host.to_string()])?;
        leaf.distinguished_name.push(DnType::CommonName, "Cofferdam gateway's host");
        (leaf.not_before, leaf.not_after) =
            ((SystemTime::now() - DAY).into(), (SystemTime::now() + DAY * 30).into());
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Firefox refuses a number that it has seen, and Python 3.13 a certificate that does not name its issuer's key.
        leaf.serial_number = Some(cofferdam_api::text::random_id().into_bytes().into());
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&self.host_key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(self.host_key.serialize_der().into()))?;
        config.alpn_protocols.extend(protocol.map(Vec::from));
        Ok(config.into())
    }
}
