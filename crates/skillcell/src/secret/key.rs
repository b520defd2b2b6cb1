//! The key that secrets are encrypted with, and where it is kept.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::disk::make_private_folder;
use crate::error::{At, Error, ErrorCode, Result};
use crate::host::Host;
use crate::records::KeySource;
use crate::task::blocking;

const VARIABLE: &str = "SKILLCELL_SECRET_KEY";
/// The first byte of what is stored.
const VERSION: u8 = 1;
/// Long enough for a person to unlock the keyring.
const KEYRING_PATIENCE: Duration = Duration::from_secs(60);

/// The key that encrypts stored secrets.
pub(super) struct Key {
    cipher: LessSafeKey,
    pub source: KeySource,
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|_| broken("The system gave no random numbers.".into(), "Try again."))
}

fn broken(message: String, hint: &str) -> Error {
    Error::new(ErrorCode::StorageFailed, message, hint)
}

impl Key {
    /// The one for a new secret, made if there is none yet.
    pub async fn current(host: &Host, is_shared: bool) -> Result<Self> {
        if host.variable(VARIABLE).is_some() {
            return Self::from(host, KeySource::Environment).await;
        }
        if is_shared {
            let hint = "Give every replica the same random value, such as `openssl rand -hex 32` prints.";
            return Err(Error::new(
                ErrorCode::InvalidConfig,
                format!("With PostgreSQL, secrets need a key in {VARIABLE}."),
                hint,
            ));
        }
        make_private_folder(&host.state)?;
        // Two first secrets at once must not each make a key.
        let state = host.state.clone();
        let _turn =
            blocking(move || File::open(&state).and_then(|folder| folder.lock().map(|()| folder)).at(&state))
                .await?;
        if !file(host).exists() {
            let new = hex::encode(random::<32>()?);
            if host.own_home.is_none() && host.variable("DBUS_SESSION_BUS_ADDRESS").is_some() {
                // A keyring that is locked or failing may hold a key already, which must not be replaced.
                if keyring(host, &["search", "--all"], "").await.is_some_and(|found| found.is_empty()) {
                    keyring(host, &["store", "--label=skillcell's key for secrets"], &new).await;
                }
                if let Ok(key) = Self::from(host, KeySource::Keyring).await {
                    return Ok(key);
                }
            }
            let draft = file(host).with_extension("new");
            let write = || {
                let mut written =
                    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
                writeln!(written, "{new}").and_then(|()| written.sync_all())?;
                fs::rename(&draft, file(host))?;
                File::open(&host.state)?.sync_all()
            };
            write().at(&draft)?;
        }
        Self::from(host, KeySource::File).await
    }

    pub async fn from(host: &Host, source: KeySource) -> Result<Self> {
        let again = "If the key is lost, set each secret again.";
        let text = match source {
            KeySource::Environment => host.variable(VARIABLE).map(String::from).ok_or_else(|| {
                broken(format!("The secrets' key was in {VARIABLE}, which is not set."), again)
            })?,
            KeySource::Keyring => keyring(host, &["lookup"], "").await.ok_or_else(|| {
                broken(
                    "The secrets' key is in the keyring, which `secret-tool` could not read.".into(),
                    "Unlock the keyring. If the key is lost, set each secret again.",
                )
            })?,
            KeySource::File => read_private(&file(host)).map_err(|cause| {
                broken(format!("The secrets' key, {}, cannot be used: {cause}.", file(host).display()), again)
            })?,
        };
        if text.trim().len() < 32 {
            let message = format!("The secrets' key in the {source} is under 32 characters long.");
            return Err(Error::new(
                ErrorCode::InvalidConfig,
                message,
                "Use a random one, such as `openssl rand -hex 32` prints.",
            ));
        }
        let key = UnboundKey::new(&CHACHA20_POLY1305, &Sha256::digest(text.trim()))
            .map_err(|_| broken("The secrets' key cannot be used.".into(), again))?;
        Ok(Self { cipher: LessSafeKey::new(key), source })
    }

    /// `context` is not stored, and must be the same to open it.
    pub fn seal(&self, value: &str, context: &str) -> Result<Vec<u8>> {
        let (nonce, mut bytes) = (random::<NONCE_LEN>()?, Vec::from(value));
        let sealed = self.cipher.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(context),
            &mut bytes,
        );
        sealed
            .map(|_| [&[VERSION], &nonce[..], &bytes].concat())
            .map_err(|_| broken("The secret could not be encrypted.".into(), "Try again."))
    }

    pub fn open(&self, sealed: &[u8], context: &str) -> Option<String> {
        let (nonce, bytes) = sealed.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let mut bytes = bytes.to_vec();
        let value = self
            .cipher
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut bytes)
            .ok()?;
        String::from_utf8(value.into()).ok()
    }
}

fn file(host: &Host) -> PathBuf {
    host.state.join("secrets.key")
}

fn read_private(path: &PathBuf) -> io::Result<String> {
    if fs::metadata(path)?.mode() & 0o077 != 0 {
        return Err(io::Error::other("others have access to it; run `chmod 600` on it"));
    }
    fs::read_to_string(path)
}

/// What libsecret's program prints about our entry; `None` if it fails or is not installed.
async fn keyring(host: &Host, words: &[&str], input: &str) -> Option<String> {
    let mut command = Command::from(host.program("secret-tool").ok()?);
    command.args(words).args(["service", "skillcell", "state"]).arg(&host.state);
    // Agents start their servers with few variables, and the session's bus is found by this one.
    if host.variable("XDG_RUNTIME_DIR").is_none() {
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::getuid().as_raw()));
    }
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child.stdin.take()?.write_all(input.as_bytes()).await.ok()?;
    let output = tokio::time::timeout(KEYRING_PATIENCE, child.wait_with_output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
