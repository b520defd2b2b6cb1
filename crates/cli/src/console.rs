//! The `console` command: a private server on the loopback, and the way to it for one person's browser.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::json;
use skillcell::internal::{folders_of, host_program};
use skillcell::{Error, ErrorCode, Result, Runtime};
use skillcell_server::{Options, serve_http};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use crate::args::Console;
use crate::display::{Display, note};

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

pub async fn serve(runtime: &Runtime, options: Console, display: Display) -> Result<()> {
    let cannot_listen = |cause| {
        let message = format!("Cannot listen on port {}: {cause}.", options.port);
        Error::new(ErrorCode::InvalidArguments, message, "Give another with `--port`, or leave that out.")
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await.map_err(cannot_listen)?;
    let (address, page) = (listener.local_addr().map_err(cannot_listen)?, OnceLock::new());
    let ready = |key: Option<String>| {
        // A browser sends the fragment to no server.
        let url = format!("http://{address}/console#key={}", key.unwrap_or_default());
        display.show(&json!({ "url": url }), || {
            format!("The console is at {url}\nWhoever has that address can approve as you. Ctrl-C ends the console.\n")
        })?;
        if !options.no_open && !display.json {
            match open_browser(runtime, &url) {
                Ok(file) => _ = page.set(file),
                Err(cause) => {
                    note("note", &format!("Open it yourself, as `{OPENER}` could not be started: {cause}."))
                }
            }
        }
        Ok(())
    };
    let (hosts, origins, grace) = (Vec::new(), Vec::new(), Duration::ZERO);
    let private = Options { hosts, origins, grace, private: true, workspace: None, is_console: true };
    serve_http(runtime, listener, private, ready, crate::signals::interruption()).await
}

/// Every user of a machine can read a command line, so the browser is given a private file that leads to the address.
/// That file goes when it is dropped.
fn open_browser(runtime: &Runtime, url: &str) -> io::Result<NamedTempFile> {
    let page = redirecting_page(&folders_of(runtime).state, url)?;
    let mut opener = host_program(runtime, OPENER)?;
    opener.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own, a browser that it starts outlasts our Ctrl-C.
    std::os::unix::process::CommandExt::process_group(&mut opener, 0);
    let mut opener = opener.spawn()?;
    std::thread::spawn(move || opener.wait());
    Ok(page)
}

fn redirecting_page(folder: &Path, url: &str) -> io::Result<NamedTempFile> {
    let mut page = tempfile::Builder::new().prefix("console-").suffix(".html").tempfile_in(folder)?;
    write!(
        page,
        r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}"><a href="{url}">skillcell</a>"#
    )?;
    Ok(page)
}
