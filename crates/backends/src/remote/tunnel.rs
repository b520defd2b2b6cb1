//! Carries a remote sandbox's connections over the link to its guest.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use skillcell_sandbox::{Gateway, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::wire::{Kind, Link};

/// The [`Gateway`] of a remote sandbox.
pub(super) struct Tunnel {
    link: Arc<Link>,
    /// It is opened when it is first needed.
    ports: Mutex<Option<Stream>>,
}

impl Tunnel {
    pub fn over(link: Arc<Link>) -> Self {
        Self { link, ports: Mutex::default() }
    }
}

#[async_trait]
impl Gateway for Tunnel {
    async fn accept(&self) -> io::Result<Stream> {
        Ok(self.link.accept().await?.1)
    }

    async fn dial(&self, port: u16) -> Option<Stream> {
        let mut stream = self.link.open(Kind::Connection).await.ok()?;
        stream.write_u16(port).await.ok()?;
        stream.read_u8().await.ok().map(|_| stream)
    }

    async fn next_ports(&self) -> Option<Vec<u16>> {
        let (mut opened, mut ports) = (self.ports.lock().await, Vec::new());
        let stream = match &mut *opened {
            Some(stream) => stream,
            None => opened.insert(self.link.open(Kind::Ports).await.ok()?),
        };
        for _ in 0..stream.read_u8().await.ok()? {
            ports.push(stream.read_u16().await.ok()?);
        }
        Some(ports)
    }
}
