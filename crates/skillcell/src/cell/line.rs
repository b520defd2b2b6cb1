//! How another process of the same user reaches a cell: lines of JSON on the owner's socket, one request to a connection.
//!
//! A run first asks to be let in. It then sends its three streams as pipes, hears of ports and of its end, and cancels by
//! closing its half of the connection.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcell_sandbox::{Port, Reader, Supervision, Writer};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::sync::mpsc;

use super::living::{Guest, Living};
use super::visit::{End, Visit, Visited};
use crate::error::{Error, ErrorCode, Result};

/// What is asked of a cell. A cell outlives an upgrade, so the first two, and their answers, must never change.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Info,
    Stop,
    ReadTmp(String),
    Enter(Box<Visit>),
}

/// What a run hears after it has sent its streams.
#[derive(Serialize, Deserialize)]
enum Event {
    Published(Port),
    Ended(Box<Result<Visited>>),
}

/// One end of a connection.
pub(super) struct Line {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

pub(super) fn json_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

pub(super) async fn read_json_line<T: DeserializeOwned>(
    reader: &mut (impl AsyncBufReadExt + Unpin),
) -> io::Result<T> {
    let mut line = Vec::new();
    if reader.read_until(b'\n', &mut line).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice(&line)?)
}

impl Line {
    pub fn over(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: BufReader::new(reader), writer }
    }

    async fn send(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        self.writer.write_all(&json_line(message)?).await
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        self.send(request).await?;
        read_json_line(&mut self.reader).await
    }

    /// The owner's side of one connection.
    pub async fn answer(mut self, living: Arc<Living>) -> io::Result<()> {
        match read_json_line(&mut self.reader).await {
            Ok(Request::Info) => self.send(&living.info().await).await,
            Ok(Request::Stop) => self.send(&living.stop(End::Stopped).await).await,
            Ok(Request::ReadTmp(path)) => self.send(&living.read_tmp(&path).await).await,
            Ok(Request::Enter(visit)) => {
                let admitted = living.admit(*visit).await;
                self.send(
                    &admitted.as_ref().map(|admitted| admitted.as_ref().map(|(admission, _)| admission)),
                )
                .await?;
                let Ok(Some((_, guest))) = admitted else { return Ok(()) };
                self.host(guest).await
            }
            Err(_) => self.send(&Err::<(), _>(other_version(&living.about.id))).await,
        }
    }

    /// Runs a guest for the other end.
    async fn host(mut self, guest: Guest) -> io::Result<()> {
        let [stdin, stdout, stderr] = receive_pipes(self.reader.get_ref().as_ref()).await?;
        let ((timeout, output_bytes), (published, mut ports)) =
            (read_json_line(&mut self.reader).await?, mpsc::unbounded_channel());
        let how = Supervision {
            stdin: Some(Box::new(pipe::Receiver::from_owned_fd(stdin)?)),
            stdout: Some(Box::new(pipe::Sender::from_owned_fd(stdout)?)),
            stderr: Some(Box::new(pipe::Sender::from_owned_fd(stderr)?)),
            publish: Some(Box::new(move |port| _ = published.send(port))),
            ..Supervision::new(timeout, output_bytes)
        };
        let (cancel, mut run) = (how.cancel.clone(), Box::pin(guest.run(how)));
        loop {
            tokio::select! {
                visited = &mut run => return self.send(&Event::Ended(visited.into())).await,
                Some(port) = ports.recv() => drop(self.send(&Event::Published(port)).await),
                _ = self.reader.read_u8(), if !cancel.is_cancelled() => cancel.cancel(),
            }
        }
    }

    /// The other side of that, after the cell has let the run in.
    pub async fn run(mut self, mut how: Supervision) -> io::Result<Result<Visited>> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        send_pipes(self.writer.as_ref(), [stdin.0.into(), stdout.1.into(), stderr.1.into()]).await?;
        self.send(&(how.timeout, how.output_bytes)).await?;
        let feed = feed(how.stdin.take(), pipe::Sender::from_owned_fd(stdin.1.into())?);
        let stdout = pass_on(pipe::Receiver::from_owned_fd(stdout.0.into())?, how.stdout.take());
        let stderr = pass_on(pipe::Receiver::from_owned_fd(stderr.0.into())?, how.stderr.take());
        let (Self { mut reader, mut writer }, cancel, publish) = (self, how.cancel, how.publish);
        let events = async {
            loop {
                match read_json_line(&mut reader).await? {
                    Event::Published(port) => publish.iter().for_each(|announce| announce(port)),
                    Event::Ended(visited) => return io::Result::Ok(*visited),
                }
            }
        };
        let output = async {
            tokio::select! {
                biased;
                (stdout, stderr) = async { tokio::join!(stdout, stderr) } => stdout.or(stderr),
                // A slow reader, such as a pager, must not hold a cancelled run up.
                () = async { cancel.cancelled().await; tokio::time::sleep(Duration::from_secs(2)).await } => None,
            }
        };
        let aside = async {
            tokio::join!(feed, async { (cancel.cancelled().await, writer.shutdown().await) }).0;
            std::future::pending().await
        };
        let (visited, lost_output) = tokio::select! {
            both = async { tokio::join!(events, output) } => both,
            never = aside => never,
        };
        Ok(visited?.map(|mut visited| {
            visited.outcome.lost_output = lost_output;
            visited
        }))
    }
}

fn other_version(id: &str) -> Error {
    Error::new(
        ErrorCode::SandboxUnavailable,
        format!("The cell {id} was started by another version of skillcell."),
        format!("Stop it with `skillcell stop {id}`, and run it again."),
    )
}

async fn feed(from: Option<Reader>, mut to: pipe::Sender) {
    if let Some(mut from) = from {
        // A program need not read its input.
        _ = tokio::io::copy(&mut from, &mut to).await;
    }
}

/// Returns why the stream could not be passed on, unless its reader had simply gone away.
async fn pass_on(mut from: pipe::Receiver, to: Option<Writer>) -> Option<String> {
    let copied = tokio::io::copy(&mut from, &mut to.unwrap_or_else(|| Box::new(tokio::io::sink()))).await;
    copied.err().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe).map(|cause| cause.to_string())
}

async fn send_pipes(socket: &UnixStream, pipes: [OwnedFd; 3]) -> io::Result<()> {
    let send = || {
        let (mut space, pipes) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))], pipes.each_ref().map(AsFd::as_fd));
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(&pipes));
        Ok(rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut rights, SendFlags::empty())?)
    };
    socket.async_io(Interest::WRITABLE, send).await.map(drop)
}

async fn receive_pipes(socket: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::empty())?;
        let Some(RecvAncillaryMessage::ScmRights(pipes)) = rights.drain().next() else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let pipes = Vec::from_iter(pipes);
        pipes.iter().try_for_each(|pipe| rustix::io::fcntl_setfd(pipe, rustix::io::FdFlags::CLOEXEC))?;
        pipes.try_into().or(Err(io::ErrorKind::InvalidData.into()))
    };
    socket.async_io(Interest::READABLE, receive).await
}
