//! From a `postgres://` URL to a pool of connections.

use std::collections::BTreeMap;
use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{OPTIONS, Tls};
use crate::store::sql::Outcome;

pub(super) const CONNECTIONS: usize = 16;
/// A server that says nothing for this long counts as away.
const SILENCE: Duration = Duration::from_secs(10);

/// Also returns a name for the database, without credentials. Nothing is connected yet.
pub(super) fn pool(url: &str, machine: &crate::host::Host) -> Outcome<(Pool, String)> {
    // The client's own complaints about these would quote the password.
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
        return Err(std::io::Error::other("it does not start with postgres://").into());
    }
    if url.split('@').count() > 2 {
        return Err(std::io::Error::other("an @ in a name or password must be written %40").into());
    }
    let (url, tls) = split_tls(url.trim(), machine);
    let mut config: Config = url.parse()?;
    if config.get_password().is_none()
        && let Some(password) = machine.variable("PGPASSWORD")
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

    let manager = Manager::new(config, MakeRustlsConnect::new(tls.client_config()?));
    Ok((Pool::builder(manager).max_size(CONNECTIONS).build()?, name))
}

/// Takes out those of libpq's options that the client does not know.
fn split_tls(url: &str, host: &crate::host::Host) -> (String, Tls) {
    let (place, options) = url.split_once('?').unwrap_or((url, ""));
    let (mut kept, mut taken) = (String::new(), BTreeMap::new());
    for option in options.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some((name, value)) if OPTIONS.contains(&name) => {
                taken.insert(
                    name,
                    percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned(),
                );
            }
            Some(("gssencmode", "disable" | "prefer")) => {}
            _ => kept.extend([option, "&"]),
        }
    }
    let tls = Tls::new(host, &taken);
    (format!("{place}?{kept}sslmode={}", tls.mode()), tls)
}
