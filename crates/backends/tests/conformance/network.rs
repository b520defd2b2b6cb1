//! The checks of a sandbox's network. The only servers are those started here, on loopback.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{
    Block, ConnectionOutcome, Ending, Network, Outside, PROXY_PORT, Port, Proxy, Supervision,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::Fixture;

pub async fn host_servers_are_out_of_reach_and_local_ones_work(fixture: &mut Fixture) {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = fixture.path("abstract").display().to_string();
    let _unix = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    fixture
        .expect(&[
            (
                &format!("socket.create_connection(('127.0.0.1', {}))", tcp.local_addr().unwrap().port()),
                "ECONNREFUSED",
            ),
            (&format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"), "ECONNREFUSED"),
            ("socket.socket(socket.AF_VSOCK)", "EAFNOSUPPORT"),
            ("s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())", "ok"),
            ("s = socket.create_server(('', 8000)); k = socket.create_connection(('localhost', 8000)); assert s.accept()[1][0] == '127.0.0.1'", "ok"),
            ("s = socket.create_server(('', 8001)); socket.create_server(('', 8001))", "EADDRINUSE"),
            ("socket.create_server(('', 8002)).close(); socket.create_server(('', 8002))", "ok"),
            ("s = socket.create_server('/tmp/s', family=socket.AF_UNIX); socket.socket(socket.AF_UNIX).connect(s.getsockname())", "ok"),
        ])
        .await;
    let no_interface = match fixture.has_namespaces {
        true => ("assert [n for _, n in socket.if_nameindex() if n.startswith(('e', 'w'))] == []", "ok"),
        false => ("socket.socket(type=socket.SOCK_DGRAM)", "EAFNOSUPPORT"),
    };
    fixture.expect(&[no_interface]).await;
}

pub async fn a_unix_socket_of_the_host_is_out_of_reach(fixture: &mut Fixture) {
    let _stream = UnixListener::bind(fixture.path("stream")).unwrap();
    let datagrams = UnixDatagram::bind(fixture.path("datagrams")).unwrap();
    symlink(fixture.path("stream"), fixture.path("work/link")).unwrap();
    let send = format!(
        "try: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {:?})\nexcept OSError: pass",
        fixture.path("datagrams")
    );
    fixture.expect(&[("socket.socket(socket.AF_UNIX).connect('link')", "ENOENT"), (&send, "ok")]).await;
    datagrams.set_nonblocking(true).unwrap();
    assert!(datagrams.recv(&mut [0]).is_err());
}

fn through_proxy(fixture: &mut Fixture, hosts: &[String]) -> (Arc<Proxy>, Supervision) {
    fixture.spec.network = Network::Proxied;
    let hosts = hosts.iter().map(|host| host.parse().unwrap()).collect();
    let proxy = Arc::new(Proxy::new(hosts, Vec::new(), Outside::default()).unwrap());
    (proxy.clone(), Supervision { proxy: Some(proxy), ..Fixture::how() })
}

fn tunnel(target: &str, status: u16) -> String {
    format!(
        "k = socket.create_connection(('127.0.0.1', {PROXY_PORT})); k.send(b'CONNECT {target} HTTP/1.1\\r\\n\\r\\n'); assert b' {status} ' in k.recv(999)"
    )
}

pub async fn a_granted_host_opens_nothing_else(fixture: &mut Fixture) {
    let granted = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = granted.local_addr().unwrap().port();
    // Landlock's own network rules could not tell these apart.
    let same_port = TcpListener::bind(("127.0.0.2", port)).unwrap();
    let [open, shut] = [&granted, &same_port].map(|server| server.local_addr().unwrap().to_string());
    let (proxy, how) = through_proxy(fixture, std::slice::from_ref(&open));
    let direct = |address: &str| format!("socket.create_connection(('{address}', {port}))");
    let cases = [
        (&*tunnel(&open, 200), "ok"),
        (&tunnel(&shut, 403), "ok"),
        (&direct("127.0.0.1"), "ok"),
        (&direct("127.0.0.2"), "ECONNREFUSED"),
    ];
    fixture.expect_with(&cases, how).await;
    assert_eq!(
        proxy.traffic().connections,
        [(open, ConnectionOutcome::Reached), (shut, ConnectionOutcome::Blocked(Block::Ungranted))]
    );
    same_port.set_nonblocking(true).unwrap();
    assert!(same_port.accept().is_err());
}

pub async fn the_proxy_reaches_the_programs_own_servers(fixture: &mut Fixture) {
    let (proxy, how) = through_proxy(fixture, &[]);
    let served = format!(
        "s = socket.create_server(('', 8000)); {}; k.send(b'x'); assert s.accept()[0].recv(1) == b'x'",
        tunnel("localhost:8000", 200)
    );
    fixture.expect_with(&[(&tunnel("localhost:8000", 403), "ok"), (&served, "ok")], how).await;
    assert_eq!(proxy.traffic().connections, []);
}

/// Returns the port of a server that speaks first, and then repeats what it is sent.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                stream.write_all(b"hi").and_then(|()| std::io::copy(&mut &stream, &mut &stream))
            });
        }
    });
    port
}

pub async fn a_client_that_knows_no_proxy_reaches_a_granted_name_and_no_other(fixture: &mut Fixture) {
    let (granted, other) = (echo_server(), echo_server());
    let (proxy, how) =
        through_proxy(fixture, &[format!("db.localhost:{granted}"), format!("localhost:{granted}")]);
    let greeted =
        |host: &str, port| format!("assert socket.create_connection(('{host}', {port})).recv(2) == b'hi'");
    let at_once = format!(
        "import asyncio\nasync def one(n):\n r, w = await asyncio.open_connection('db.localhost', {granted}); w.write(b'%03d' % n); assert await r.readexactly(5) == b'hi%03d' % n; w.close()\nasync def many(): await asyncio.gather(*map(one, range(200)))\nasyncio.run(many())"
    );
    let then_own = format!(
        "{}; s = socket.create_server(('127.0.0.1', {granted})); socket.create_connection(s.getsockname()); s.accept()",
        greeted("localhost", granted)
    );
    let cases = [
        (&*greeted("DB.localhost", granted), "ok"),
        (&greeted("db.localhost", other), "ENETUNREACH"),
        (&greeted("localhost", other), "ECONNREFUSED"),
        (&greeted("secret.invalid", 443), "ENETUNREACH"),
        (&format!("exec({at_once:?}, {{}})"), "ok"),
        (&format!("a = ('db.localhost', {granted}); socket.create_connection(a).connect(a)"), "EISCONN"),
        (&then_own, "ok"),
    ];
    fixture.expect_with(&cases, how).await;
    let blocked = || ConnectionOutcome::Blocked(Block::Ungranted);
    let (mut tried, mut expected) = (
        proxy.traffic().connections,
        [
            (format!("127.0.0.1:{other}"), blocked()),
            (format!("db.localhost:{granted}"), ConnectionOutcome::Reached),
            (format!("db.localhost:{other}"), blocked()),
            (format!("localhost:{granted}"), ConnectionOutcome::Reached),
            ("secret.invalid:443".into(), blocked()),
        ],
    );
    for list in [&mut tried[..], &mut expected] {
        list.sort_by(|one, other| one.0.cmp(&other.0));
    }
    assert_eq!(tried, expected);
}

pub async fn what_is_sent_just_before_the_exit_arrives(fixture: &mut Fixture) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let received =
        std::thread::spawn(move || listener.accept().unwrap().0.read_to_end(&mut Vec::new()).unwrap());
    let (_, how) = through_proxy(fixture, &[address.to_string()]);
    let send = format!(
        "import os, socket; socket.create_connection(('127.0.0.1', {})).sendall(bytes(1 << 20)); os._exit(0)",
        address.port()
    );
    assert_eq!(fixture.run(&["python3", "-c", &send], how).await.ending, Ending::Exited(0));
    assert_eq!(received.join().unwrap(), 1 << 20);
}

pub async fn a_published_port_is_open_while_the_program_listens(fixture: &mut Fixture) {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let inside = taken.local_addr().unwrap().port();
    let (announce, mut announced) = tokio::sync::mpsc::unbounded_channel();
    let how = Supervision {
        publish: Some(Box::new(move |port| _ = announce.send(port))),
        ..through_proxy(fixture, &[]).1
    };
    // As Node does for `localhost`, it listens on IPv6 alone. It closes the port, and goes on with its one client.
    let serve = format!(
        "import socket; s = socket.create_server(('::1', {inside}), family=socket.AF_INET6); k = s.accept()[0]; s.close(); k.send(b'a'); print(k.recv(1))"
    );
    let visit = async {
        let port: Port = announced.recv().await.unwrap();
        let address = ("127.0.0.1", port.published.unwrap());
        let mut stream = TcpStream::connect(address).await.unwrap();
        assert_eq!(stream.read_u8().await.unwrap(), b'a');
        while TcpListener::bind(address).is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        stream.write_u8(b'b').await.unwrap();
        port
    };
    let argv = ["python3", "-c", &serve];
    let (outcome, port) = tokio::join!(fixture.run(&argv, how), visit);
    assert_eq!((&*outcome.stdout.text, &outcome.ports[..], port.inside), ("b'b'\n", &[port][..], inside));
    assert_ne!(port.published, Some(inside));
}
