//! Bounds the memory that a tenant's run holds while it waits, and in its result.

use std::io::Cursor;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::share::{Budget, Reservation, Share};
use crate::error::{At, Result};
use crate::plan::{Action, Plan, Target, What};
use crate::records::RunResult;
use crate::run::RunRequest;
use crate::runtime::Runtime;
use crate::task::blocking;

/// Longer standard input waits on the disk.
const MAX_STDIN_BYTES: u64 = 128 << 10;
/// What a string takes besides its text.
const STRING_BYTES: usize = 56;
/// The request, the plan, the approval, the audit event and the sandbox each have the arguments.
const COPIES: usize = 8;
/// Enough for the longest command line.
const MAX_ECHOED_BYTES: usize = 160 << 10;

/// What to keep for as long as the run is going.
pub(super) async fn reserve(runtime: &Runtime, request: &mut RunRequest) -> Result<Reservation> {
    if runtime.tenant.is_none() {
        return Ok(Reservation::default());
    }
    let what = &request.what;
    let first = match &what.target {
        Target::Script(word) | Target::Shell(word) | Target::Program(word) => Some(word),
        Target::Prepare => None,
    };
    let words = what.args.iter().chain(&what.packages).chain(first).chain(&what.work_dir);
    let bytes: usize = words.map(|word| word.len() + STRING_BYTES).sum();
    let reservation = Share::of(runtime).try_reserve(Budget::Runs, bytes * COPIES)?;
    spill_stdin(runtime, request).await?;
    Ok(reservation)
}

async fn spill_stdin(runtime: &Runtime, request: &mut RunRequest) -> Result<()> {
    // A stream has no hash, and may never end.
    let (Some(stdin), Some(_)) = (&mut request.io.stdin, &request.what.stdin_hash) else { return Ok(()) };
    let (mut chunk, place) = (Vec::new(), &runtime.host.cache);
    let mut next = async |chunk: &mut Vec<u8>| (&mut *stdin).take(MAX_STDIN_BYTES).read_to_end(chunk).await;
    if (next(&mut chunk).await.at(place)? as u64) < MAX_STDIN_BYTES {
        *stdin = Box::new(Cursor::new(chunk));
        return Ok(());
    }
    let cache = runtime.cache.clone();
    // The folder goes at once, so the file has no name and cannot outlast this process.
    let unnamed = blocking(move || {
        let folder = cache.stage()?;
        std::fs::File::create_new(folder.path().join("stdin")).at(folder.path())
    });
    let mut file = tokio::fs::File::from_std(unnamed.await?);
    while !chunk.is_empty() {
        file.write_all(&chunk).await.at(place)?;
        chunk.clear();
        next(&mut chunk).await.at(place)?;
    }
    file.flush().await.at(place)?;
    file.rewind().await.at(place)?;
    *stdin = Box::new(file);
    Ok(())
}

/// About what a plan holds besides its request: its skill's listing, instructions and needs, and a workspace script.
fn plan_bytes(plan: &Plan) -> usize {
    let mut bytes = if let Action::Workspace { text, .. } = &plan.action { text.len() } else { 0 };
    if let Some(bundle) = &plan.bundle {
        let paths = bundle.snapshot.tree.entries().map(|(path, _)| path.as_str().len() + 3 * STRING_BYTES);
        let parsed =
            serde_json::to_vec(&(&bundle.needs, &bundle.manifest.frontmatter)).map_or(0, |text| text.len());
        bytes += paths.sum::<usize>() + bundle.manifest.body.len() + 4 * parsed;
    }
    bytes
}

impl Runtime {
    /// Plans a run in one of the tenant's turns. The reservation is for as long as the plan is kept.
    pub(crate) async fn plan_within_share(&self, what: What) -> Result<(Plan, Reservation)> {
        let share = Share::of(self);
        let _turn = share.turn().await;
        let plan = Plan::new(self, what).await?;
        let bytes = if self.tenant.is_some() { plan_bytes(&plan) } else { 0 };
        Ok((plan, share.try_reserve(Budget::Runs, bytes)?))
    }

    /// A tenant's result is copied for everyone who asks for it, so it repeats only the start of very long arguments.
    pub(crate) fn limit_echoed_args(&self, result: &mut RunResult) {
        let mut bytes = 0;
        let past_limit = result.args.iter().position(|word| {
            bytes += word.len() + STRING_BYTES;
            bytes > MAX_ECHOED_BYTES
        });
        if let (Some(kept), Some(_)) = (past_limit, &self.tenant) {
            result.notes.push(format!("`args` shows the first {kept} of {} arguments.", result.args.len()));
            result.args.truncate(kept);
            result.args.shrink_to_fit();
        }
    }
}
