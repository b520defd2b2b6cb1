//! What a backend and its guest say to each other.
//!
//! The guest first writes a [`Hello`] as one line of JSON. From then on the connection carries many streams, each
//! of which starts with its [`Kind`]. On the control stream, the two take turns:
//!
//! ```text
//! backend   Request::Run        the spec, and a name for each of its folders
//! guest     Holdings            what it has of each
//! backend   changes             until each is as on the host
//! guest     started, then ended with its leftovers
//! guest     changes             what the program wrote
//! backend   stamps              which of them the host now has
//! guest     ()                  it is free for another run
//! ```

use std::future::poll_fn;
use std::io::{self, BufReader, Read, Write};
use std::task::Poll;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcell_sandbox::{Machine, Probe, Reader, Spec, Stream, Tier, Writer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::SyncIoBridge;
use tokio_util::task::AbortOnDropHandle;

/// Both ends must have the same. Raise the number with any change to what is sent, `Spec` included.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+3");
/// How often the backend shows that it is there. Some engines never tell a process that its client has gone.
pub(crate) const PULSE: Duration = Duration::from_secs(3);
/// After this long without a pulse or its echo, the other end counts as gone.
pub(crate) const SILENCE: Duration = Duration::from_secs(45);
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
    /// The source of each bind is the name of a folder of the guest's, followed by a file's name if it is one.
    Run(Box<Spec>, Option<Tier>),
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
    Control,
    Stdin,
    Stdout,
    Stderr,
    /// The guest echoes each byte, and on a 1 kills the program.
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
        let (opening, opened) = oneshot::channel();
        _ = self.openings.send(opening);
        let mut stream = opened.await.map_err(|_| closed())?.compat();
        stream.write_u8(kind as u8).await?;
        Ok(Box::new(stream))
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

/// A blocking stream that a [`Wire`] can use.
pub(crate) trait Channel: Read + Write + Send {}

impl<T: Read + Write + Send> Channel for T {}

/// Messages over the control stream. Its calls block, as the file work between them does.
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
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(malformed("a message is too long"));
        }
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).map_err(|_| closed()).map(|()| bytes)
    }
}
