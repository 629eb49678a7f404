//! Has programs trust what the host does, and the gateway's own authority. Each kind has its own setting for that.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use cofferdam_protocol::tunnel::Configuration;
use cofferdam_protocol::{FOLDER, Settings};

use crate::system::read_table;

const BUNDLE: &str = "authorities.pem";
/// `NAME=VALUE` lines, for keepers to read.
const VARIABLES: &str = "trust-variables";
/// Where images keep their own.
const OF_AN_IMAGE: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const NAME_A_BUNDLE: [&str; 11] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    // An npmrc's `cafile` would hide Node's.
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const END: &str = "-----END CERTIFICATE-----";

pub fn install(settings: &Settings, configuration: &Configuration) -> io::Result<()> {
    let named = settings.env.iter().filter(|(name, _)| NAME_A_BUNDLE.contains(&name.as_str()));
    let paths = OF_AN_IMAGE.into_iter().chain(named.map(|(_, path)| path.as_str()));
    let texts = Vec::from_iter(paths.map(read_table).chain([configuration.authorities.clone()]));
    let blocks = texts.iter().flat_map(|text| text.split_inclusive(END)).filter(|block| block.ends_with(END));
    let certificates =
        BTreeSet::from_iter(blocks.filter_map(|block| Some(&block[block.rfind("-----BEGIN")?..])));
    let bundle = write(BUNDLE, &certificates.iter().map(|block| format!("{block}\n")).collect::<String>())?;
    let others = [
        ("APT_CONFIG", write("apt.conf", &format!("Acquire::https::CaInfo \"{bundle}\";\n"))?),
        ("SYSTEM_WGETRC", write("wgetrc", &format!("ca_certificate = {bundle}\n"))?),
    ];
    let all = NAME_A_BUNDLE.map(|name| (name, bundle.clone())).into_iter().chain(others);
    let free =
        all.filter(|(name, _)| !configuration.own_variables.iter().any(|own| own.eq_ignore_ascii_case(name)));
    write(VARIABLES, &free.map(|(name, value)| format!("{name}={value}\n")).collect::<String>()).map(drop)
}

/// A program may be reading the last one.
fn write(name: &str, text: &str) -> io::Result<String> {
    let (path, draft) = (format!("{FOLDER}/{name}"), format!("{FOLDER}/{name}.new"));
    let _ = fs::remove_file(&draft);
    fs::write(&draft, text)?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o644))?;
    fs::rename(draft, &path).map(|()| path)
}

/// None, unless the sandbox has had a gateway.
pub fn variables() -> Vec<(String, String)> {
    let text = read_table(&format!("{FOLDER}/{VARIABLES}"));
    text.lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
