//! Carries connections between the local sandbox's loopback and the link.

use std::io;
use std::sync::Arc;

use skillcell_sandbox::{Gateway, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::sync::Semaphore;

use crate::wire::{Kind, Link};

/// As many as the proxy serves at once. Further ones wait.
const MAX_CONNECTIONS: usize = 128;

pub(super) async fn outwards(gateway: Arc<dyn Gateway>, link: Arc<Link>) -> io::Result<()> {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok(mut inside) = gateway.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        let mut outside = link.open(Kind::Connection).await?;
        tokio::spawn(async move { (copy_bidirectional(&mut inside, &mut outside).await, permit) });
    }
    Ok(())
}

pub(super) async fn dial(gateway: Arc<dyn Gateway>, mut outside: Stream) -> io::Result<()> {
    let mut inside = gateway.dial(outside.read_u16().await?).await.ok_or(io::ErrorKind::ConnectionRefused)?;
    outside.write_u8(0).await?;
    copy_bidirectional(&mut inside, &mut outside).await.map(drop)
}

pub(super) async fn tell_ports(gateway: Arc<dyn Gateway>, mut outside: Stream) -> io::Result<()> {
    while let Some(ports) = gateway.next_ports().await {
        let numbers = ports.iter().flat_map(|port| port.to_be_bytes());
        outside.write_all(&Vec::from_iter([ports.len() as u8].into_iter().chain(numbers))).await?;
    }
    Ok(())
}
