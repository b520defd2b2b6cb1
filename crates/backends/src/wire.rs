//! What a backend and its guest say to each other.
//!
//! The guest first writes a [`Hello`] as one line of JSON. From then on the connection carries many streams, each
//! of which starts with its [`Kind`]. Each [`Request`] has a stream of its own, and each run has [five](RUN_STREAMS). On
//! the first of those, the two take turns:
//!
//! ```text
//! backend   the spec, with a name for each of its folders, and the tier
//! guest     Holdings            what it has of each
//! backend   changes             until each is as on the host
//! guest     started, then ended with its leftovers
//! ```
//!
//! What was written comes back like this: after a run at once, or in a sandbox that lasts on [`Request::Collect`].
//!
//! ```text
//! guest     changes             what programs wrote
//! backend   stamps              which of them the host now has
//! guest     ()                  it has noted them
//! ```

use std::future::poll_fn;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::task::Poll;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcell_sandbox::{Guarding, Guards, Machine, Probe, Reader, Stream, Tier, Writer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::SyncIoBridge;
use tokio_util::task::AbortOnDropHandle;

/// Both ends must have the same. Raise the number with any change to what is sent, `Spec` included.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+4");
/// How often the backend shows that it is there. Some engines never tell a process that its client has gone.
pub(crate) const PULSE: Duration = Duration::from_secs(3);
/// After this long without a pulse or its echo, the other end counts as gone.
pub(crate) const SILENCE: Duration = Duration::from_secs(45);
/// How many streams a run has: that of its conversation, the program's three, and one whose end kills the program.
pub(crate) const RUN_STREAMS: usize = 5;
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_STREAMS: usize = 512;

/// The guest's first message.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub version: String,
    /// Another run has the sandbox.
    #[serde(default)]
    pub is_busy: bool,
    /// Stands for the interpreters, to which environments are bound.
    #[serde(default)]
    pub interpreters: String,
}

/// What a backend asks of the guest.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a `Result` of a [`Description`].
    Describe(Option<Tier>),
    /// For what has been written to the folders of these names.
    Collect(Vec<PathBuf>),
    /// Each of the rest is answered with what the sandbox's method of that name returns.
    Status,
    /// By the folders' names.
    Guard(Guards, Guarding),
    ReadTmp(String),
    Ended,
    Close(Duration),
}

/// The guest's answer to [`Request::Describe`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub machine: Machine,
    pub probe: Probe,
}

/// What one stream of a [`Link`] carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Request,
    /// One of a run's streams. The run's number and the stream's place among them follow.
    Run,
    /// The guest echoes each byte.
    Pulse,
    /// A connection to the proxy, or with a port after it, to a server of the program's own.
    Connection,
    /// The guest writes the program's ports whenever they change: a byte that counts them, and each one.
    Ports,
}

/// A request for a new stream, as the place to send it.
type Opening = oneshot::Sender<yamux::Stream>;

/// Many streams over one connection, each with its own flow control. Dropping it ends them all.
pub(crate) struct Link {
    openings: mpsc::UnboundedSender<Opening>,
    arrivals: Mutex<mpsc::Receiver<yamux::Stream>>,
    driver: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(reader: Reader, writer: Writer, mode: yamux::Mode) -> Self {
        let mut config = yamux::Config::default();
        config.set_max_num_streams(MAX_STREAMS).set_split_send_size(64 << 10);
        config.set_max_connection_receive_window(Some(
            MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + (8 << 20),
        ));
        let both = tokio::io::join(reader, tokio::io::BufWriter::new(writer));
        let mut connection = yamux::Connection::new(both.compat(), config, mode);
        let ((openings, mut wanted), (arrived, arrivals)) =
            (mpsc::unbounded_channel::<Opening>(), mpsc::channel(MAX_STREAMS));
        let mut waiting = None;
        let drive = poll_fn(move |context| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(opening) = wanted.poll_recv(context)
                {
                    waiting = opening;
                }
                if waiting.is_some()
                    && let Poll::Ready(stream) = connection.poll_new_outbound(context)
                {
                    _ = waiting.take().zip(stream.ok()).map(|(opening, stream)| opening.send(stream));
                    continue;
                }
                match std::task::ready!(connection.poll_next_inbound(context)) {
                    Some(Ok(stream)) => _ = arrived.try_send(stream),
                    _ => return Poll::Ready(()),
                }
            }
        });
        Self { openings, arrivals: arrivals.into(), driver: AbortOnDropHandle::new(tokio::spawn(drive)) }
    }

    pub async fn open(&self, kind: Kind) -> io::Result<Stream> {
        self.open_with(kind, &[]).await
    }

    pub async fn open_with(&self, kind: Kind, header: &[u8]) -> io::Result<Stream> {
        let (opening, opened) = oneshot::channel();
        _ = self.openings.send(opening);
        let mut stream = opened.await.map_err(|_| closed())?.compat();
        stream.write_all(&[&[kind as u8], header].concat()).await?;
        Ok(Box::new(stream))
    }

    /// Returns the stream on which the answer comes.
    pub async fn request(&self, request: &Request) -> io::Result<Stream> {
        self.open_with(Kind::Request, &framed(request)?).await
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        receive(&mut self.request(request).await?).await
    }

    /// With the byte of its kind.
    pub async fn accept(&self) -> io::Result<(u8, Stream)> {
        let mut stream = self.arrivals.lock().await.recv().await.ok_or_else(closed)?.compat();
        Ok((stream.read_u8().await?, Box::new(stream)))
    }

    pub fn cut(&self) {
        self.driver.abort();
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed")
}

pub(crate) fn malformed(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

/// A message as a [`Wire`] would send it.
pub(crate) fn framed(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let bytes = postcard::to_stdvec(message).map_err(malformed)?;
    Ok([&u32::try_from(bytes.len()).map_err(malformed)?.to_be_bytes()[..], &bytes].concat())
}

/// One such message, without holding a thread while it waits.
pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<T> {
    let mut bytes = buffer_for(stream.read_u32().await.map_err(|_| closed())?)?;
    stream.read_exact(&mut bytes).await.map_err(|_| closed())?;
    postcard::from_bytes(&bytes).map_err(malformed)
}

fn buffer_for(length: u32) -> io::Result<Vec<u8>> {
    if length as usize > MAX_MESSAGE_BYTES {
        Err(malformed("a message is too long"))
    } else {
        Ok(vec![0; length as usize])
    }
}

/// A blocking stream that a [`Wire`] can use.
pub(crate) trait Channel: Read + Write + Send {}

impl<T: Read + Write + Send> Channel for T {}

/// Messages over one stream. Its calls block, as the file work between them does.
pub(crate) struct Wire {
    stream: BufReader<Box<dyn Channel>>,
    unsent: Vec<u8>,
}

impl Wire {
    pub fn over(stream: Stream) -> Self {
        Self::new(SyncIoBridge::new(stream))
    }

    pub fn new(channel: impl Channel + 'static) -> Self {
        Self { stream: BufReader::with_capacity(64 << 10, Box::new(channel)), unsent: Vec::new() }
    }

    /// It may wait here until the next [`Wire::flush`] or [`Wire::receive`].
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&postcard::to_stdvec(message).map_err(malformed)?)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unsent.extend(u32::try_from(bytes.len()).map_err(malformed)?.to_be_bytes());
        self.unsent.extend_from_slice(bytes);
        if self.unsent.len() < 64 << 10 { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.unsent.is_empty() {
            self.stream.get_mut().write_all(&self.unsent)?;
            self.unsent.clear();
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        postcard::from_bytes(&self.receive_bytes()?).map_err(malformed)
    }

    pub fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        self.flush()?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).map_err(|_| closed())?;
        let mut bytes = buffer_for(u32::from_be_bytes(length))?;
        self.stream.read_exact(&mut bytes).map_err(|_| closed()).map(|()| bytes)
    }
}
