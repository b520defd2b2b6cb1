//! The two things that the first process asks of its network namespace: where TCP servers listen, and a local route.
//! The layouts are those of `sock_diag(7)` and `rtnetlink(7)`.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_BYTES: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
/// The first interface of any network namespace.
const LOOPBACK: u32 = 1;

/// Sends one request, and hands `each` the body of every reply.
fn request(
    protocol: Option<Protocol>,
    (kind, flags): (u16, i32),
    body: &[u8],
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    let (length, flags) = ((HEADER_BYTES + body.len()) as u32, (libc::NLM_F_REQUEST | flags) as u16);
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
    rustix::net::send(&socket, &message.concat(), SendFlags::empty())?;
    let mut buffer = [0; 8192];
    loop {
        // The kernel has answered by now, so this never has to wait.
        let (received, _) = rustix::net::recv(&socket, &mut buffer, RecvFlags::DONTWAIT)?;
        let mut rest = &buffer[..received];
        while let Some(&[a, b, c, d, low, high]) = rest.first_chunk() {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let body = rest.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
            if matches!(u16::from_ne_bytes([low, high]).into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                let errno = body.first_chunk().map_or(0, |code| -i32::from_ne_bytes(*code));
                return if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) };
            }
            each(body);
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The addresses of the TCP sockets that listen.
pub(super) fn listeners() -> io::Result<Vec<SocketAddr>> {
    let mut found = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let start = [family as u8, libc::IPPROTO_TCP as u8, 0, 0];
        let body = [&start[..], &(1_u32 << TCP_LISTEN).to_ne_bytes(), &[0; 48]].concat();
        let add = |socket: &[u8]| found.extend(own_address(socket));
        request(Some(netlink::SOCK_DIAG), (SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP), &body, add)?;
    }
    Ok(found)
}

/// From an `inet_diag_msg`.
fn own_address(socket: &[u8]) -> Option<SocketAddr> {
    let (port, address) = (u16::from_be_bytes(*socket.get(4..)?.first_chunk()?), socket.get(8..)?);
    let address = match i32::from(socket[0]) {
        libc::AF_INET => IpAddr::from(*address.first_chunk::<4>()?),
        _ => IpAddr::from(*address.first_chunk::<16>()?),
    };
    Some(SocketAddr::new(address, port))
}

/// Has packets for this address delivered inside the namespace.
pub(super) fn make_local(address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().to_vec()),
    };
    let attribute = |kind: u16, value: &[u8]| {
        [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
    };
    let route = [
        vec![family, 8 * octets.len() as u8, 0, 0],
        vec![libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
        vec![0; 4],
        attribute(libc::RTA_DST, &octets),
        attribute(libc::RTA_OIF, &LOOPBACK.to_ne_bytes()),
    ];
    let flags = libc::NLM_F_CREATE | libc::NLM_F_REPLACE | libc::NLM_F_ACK;
    request(None, (libc::RTM_NEWROUTE, flags), &route.concat(), |_| {})
}
