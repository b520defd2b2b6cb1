//! A command that ends with its run cannot own a cell, so it starts a holder: the same program, which owns that one cell
//! and ends with it.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::Cells;
use super::line::{json_line, read_json_line};
use super::visit::Visit;
use crate::error::{Error, ErrorCode, Result};
use crate::principal::Principal;

fn unheld(cause: io::Error) -> Error {
    Error::new(
        ErrorCode::SandboxUnavailable,
        format!("No process could be started to hold the cell: {cause}."),
        "Run it again.",
    )
}

/// `arguments` make this program a holder with our settings. Returns whether it has opened the cell.
pub(super) async fn start(arguments: &[OsString], visit: &Visit) -> Result<bool> {
    let started = async {
        #[expect(clippy::disallowed_methods, reason = "it starts this same program")]
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        let mut holder = command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut input, output) =
            holder.stdin.take().zip(holder.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(&json_line(visit)?).await?;
        read_json_line(&mut BufReader::new(output)).await
    };
    started.await.map_err(unheld)?
}

impl Cells {
    /// The holder's side of that. It returns once the cell has ended, which `stop` makes it do.
    pub async fn hold(&self, who: &Principal, stop: CancellationToken) -> Result<()> {
        let mut line = String::new();
        let read = io::stdin().read_line(&mut line).and_then(|_| Ok(serde_json::from_str::<Visit>(&line)?));
        let opened = self.open(who, &read.map_err(unheld)?).await;
        // If the command has gone meanwhile, the cell is there for the next.
        _ = json_line(&opened).and_then(|line| io::Write::write_all(&mut io::stdout(), &line));
        drop(line);
        self.tasks.close();
        stop.run_until_cancelled(self.tasks.wait()).await;
        self.end_own().await;
        opened.map(drop)
    }
}
