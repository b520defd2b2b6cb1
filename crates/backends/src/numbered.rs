//! The guest's input in numbered pieces, for an engine whose call can fail without saying whether it was carried out.
//! The host sends such a piece again, and the guest drops one that it has had.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The first has the number 0.
#[cfg(any(feature = "e2b", test))]
pub(crate) fn piece(number: u64, bytes: &[u8]) -> Vec<u8> {
    [&number.to_be_bytes(), &(bytes.len() as u64).to_be_bytes(), bytes].concat()
}

/// Passes on the content of each piece once, until the input ends or a piece is missing.
pub(crate) async fn unpack(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut next = 0;
    while let Ok(number) = from.read_u64().await {
        let length = from.read_u64().await?;
        let mut content = (&mut from).take(length);
        if number > next {
            return Err(io::Error::other("a piece of the input was lost"));
        } else if number == next {
            tokio::io::copy(&mut content, &mut to).await?;
            next += 1;
        } else {
            tokio::io::copy(&mut content, &mut tokio::io::sink()).await?;
        }
    }
    to.shutdown().await
}

#[tokio::test]
async fn a_piece_that_comes_twice_counts_once_and_a_gap_ends_the_input() {
    let pieces = [(0, "a"), (0, "a"), (1, "bc"), (0, "a"), (2, "d"), (4, "e")];
    let (sent, mut received) =
        (pieces.map(|(number, text)| piece(number, text.as_bytes())).concat(), Vec::new());
    assert!(unpack(&sent[..], &mut received).await.is_err());
    assert_eq!(received, b"abcd");
}
