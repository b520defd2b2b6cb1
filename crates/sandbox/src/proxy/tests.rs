//! Tests that no spelling of a request gets past the proxy's rules.

use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::Stream;

/// One connection, and no servers inside.
struct Once(Mutex<Option<Stream>>);

#[async_trait::async_trait]
impl Gateway for Once {
    async fn accept(&self) -> io::Result<Stream> {
        let stream = self.0.lock().unwrap().take();
        if let Some(stream) = stream { Ok(stream) } else { std::future::pending().await }
    }

    async fn dial(&self, _: u16) -> Option<Stream> {
        None
    }

    async fn next_ports(&self) -> Option<Vec<u16>> {
        None
    }
}

/// `O` is a port of ours that is granted, and `S` one that is not. Every host that can come out is this machine's loopback.
const REQUEST: &str = r"(GET|POST|CONNECT|get) (http://|https://|ftp://|//|)(a@|127\.0\.0\.1:O@|)(127\.0\.0\.1|localhost|LOCALHOST\.|\[::ffff:127\.0\.0\.1\]|127\.1|)(:O|:S|:0S|:O:S)([/?#\\%;é]|\.\.|:S){0,4} HTTP/1\.[01](\r\n(Host: 127\.0\.0\.1:[OS]|Content-Length: [-15]|Transfer-Encoding: chunked|Upgrade: websocket|Connection: Host| folded|:|\x00)){0,3}\r?\n\r\n(0\r\n\r\n)?";

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_spelling_of_a_request_reaches_a_port_that_was_not_granted(requests in prop::collection::vec(REQUEST, 1..4)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (open, shut) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
            let [granted, other] = [open.local_addr(), shut.local_addr()].map(|address| address.unwrap().port());
            tokio::spawn(async move {
                while let Ok((mut stream, _)) = open.accept().await {
                    _ = stream.read(&mut [0; 4096]).await;
                    _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nopen").await;
                }
            });
            let proxy = Arc::new(Proxy::new(vec![format!("127.0.0.1:{granted}").parse().unwrap()], Vec::new(), Outside::default()).unwrap());
            let ask = async |text: &str| {
                let ((mut ours, theirs), mut reply) = (tokio::io::duplex(1 << 16), Vec::new());
                let text = text.replace(":O", &format!(":{granted}")).replace(":S", &format!(":{other}")).replace(":0S", &format!(":0{other}"));
                ours.write_all(text.as_bytes()).await.and(ours.shutdown().await).unwrap();
                let serving = tokio::spawn(Proxy::serve(tokio::sync::watch::channel(proxy.clone()).1, Arc::new(Once(Mutex::new(Some(Box::new(theirs)))))));
                _ = tokio::time::timeout(Duration::from_secs(10), ours.read_to_end(&mut reply)).await;
                serving.abort();
                reply
            };
            ask(&requests.concat()).await;
            assert!(ask("GET http://127.0.0.1:O/ HTTP/1.1\r\n\r\n").await.ends_with(b"open"));
            shut.set_nonblocking(true).unwrap();
            assert!(shut.accept().is_err());
        });
    }
}
