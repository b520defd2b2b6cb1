//! Bounds the memory that a tenant's run holds while it waits.

use std::io::Cursor;

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::cache::Cache;
use crate::error::{At, Result};
use crate::plan::Target;
use crate::principal::Principal;
use crate::run::RunRequest;
use crate::task::blocking;
use crate::tenant::{Budget, Reservation, STRING_BYTES};

/// Longer standard input waits on the disk.
const MAX_STDIN_BYTES: u64 = 128 << 10;
/// The request, the plan, the approval, the audit event and the sandbox each have the arguments.
const COPIES: usize = 8;
/// What to keep for as long as the run is going.
pub(super) async fn reserve(who: &Principal, cache: &Cache, request: &mut RunRequest) -> Result<Reservation> {
    if !who.is_member() {
        return Ok(Reservation::default());
    }
    let job = &request.job;
    let first = match &job.target {
        Target::Script(word) | Target::Shell(word) | Target::Program(word) => Some(word),
        Target::Prepare => None,
    };
    let words = job.args.iter().chain(&job.packages).chain(first).chain(&job.work_dir);
    let bytes: usize = words.map(|word| word.len() + STRING_BYTES).sum();
    let reservation = who.share().try_reserve(Budget::Runs, bytes * COPIES)?;
    spill_stdin(cache, request).await?;
    Ok(reservation)
}

async fn spill_stdin(cache: &Cache, request: &mut RunRequest) -> Result<()> {
    // A stream has no hash, and may never end.
    let (Some(stdin), Some(_)) = (&mut request.streams.stdin, &request.job.stdin_hash) else { return Ok(()) };
    let (mut chunk, place) = (Vec::new(), &cache.staging());
    let mut next = async |chunk: &mut Vec<u8>| (&mut *stdin).take(MAX_STDIN_BYTES).read_to_end(chunk).await;
    if (next(&mut chunk).await.at(place)? as u64) < MAX_STDIN_BYTES {
        *stdin = Box::new(Cursor::new(chunk));
        return Ok(());
    }
    let cache = cache.clone();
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
