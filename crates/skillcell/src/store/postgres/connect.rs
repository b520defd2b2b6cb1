//! From a `postgres://` URL to a pool of connections.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::sql::Outcome;

pub(super) const CONNECTIONS: usize = 16;
/// A server that says nothing for this long counts as away.
const SILENCE: Duration = Duration::from_secs(10);

/// Also returns a name for the database, without credentials. Nothing is connected yet.
pub(super) fn pool(url: &str, password: Option<&str>) -> Outcome<(Pool, String)> {
    // The client's own complaints about these would quote the password.
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
        return Err(std::io::Error::other("it does not start with postgres://").into());
    }
    if url.split('@').count() > 2 {
        return Err(std::io::Error::other("an @ in a name or password must be written %40").into());
    }
    let (url, authority) = split_tls(url.trim());
    let mut config: Config = url.parse()?;
    if config.get_password().is_none()
        && let Some(password) = password
    {
        config.password(password);
    }
    config.connect_timeout(SILENCE).tcp_user_timeout(SILENCE).keepalives_idle(SILENCE);
    config.keepalives_interval(SILENCE / 5).application_name("skillcell");
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        Some(Host::Unix(folder)) => folder.display().to_string(),
        None => return Err(std::io::Error::other("it names no host").into()),
    };
    let (port, database) =
        (config.get_ports().first().unwrap_or(&5432), config.get_dbname().or(config.get_user()));
    let name = format!("{host}:{port}/{}", database.unwrap_or_default());

    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match authority {
        Some(file) => CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let tls =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    Ok((
        Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls))).max_size(CONNECTIONS).build()?,
        name,
    ))
}

/// Takes out the two of libpq's options that the client does not know. It checks certificates in every mode.
fn split_tls(url: &str) -> (String, Option<String>) {
    let (place, options) = url.split_once('?').unwrap_or((url, ""));
    let (mut kept, mut authority) = (Vec::new(), None);
    for option in options.split('&') {
        match option.split_once('=') {
            Some(("sslrootcert", "system")) => {}
            Some(("sslrootcert", file)) => {
                authority = Some(percent_encoding::percent_decode_str(file).decode_utf8_lossy().into())
            }
            Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
            _ => kept.push(option),
        }
    }
    (format!("{place}?{}", kept.join("&")).trim_end_matches('?').into(), authority)
}
