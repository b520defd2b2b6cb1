//! Which addresses are the world's, which are the user's own network, and which no script may reach.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// Link-local, "this host", multicast and broadcast, and the metadata services of clouds that lie elsewhere.
static FORBIDDEN: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    ranges("169.254.0.0/16 0.0.0.0/8 224.0.0.0/4 255.255.255.255/32 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32
            fe80::/10 ::/128 ff00::/8 fd00:ec2::/32 fd20:ce::254/128")
});
/// Loopback, private, shared, and all else that is not routed on the internet.
pub(super) static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    ranges("127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 192.0.0.0/24 198.18.0.0/15 240.0.0.0/4
            ::1/128 fc00::/7 fec0::/10 64:ff9b:1::/48 2001::/32")
});

fn ranges(list: &str) -> Vec<IpNet> {
    list.split_whitespace().map(|range| range.parse().expect("a constant range")).collect()
}

/// Whether an address is public, private or forbidden, in order from the most open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Public,
    /// Only by a grant that names it.
    Private,
    Forbidden,
}

impl Reach {
    pub fn of(address: IpAddr) -> Self {
        Self::of_range(address.into())
            .max(carried(address).map_or(Self::Public, |inner| Self::of(inner.into())))
    }

    /// What holds for all of it.
    pub(super) fn of_range(range: IpNet) -> Self {
        let within = |list: &[IpNet]| list.iter().any(|known| known.contains(&range));
        match (within(&FORBIDDEN), within(&PRIVATE)) {
            (true, _) => Self::Forbidden,
            (_, true) => Self::Private,
            _ => Self::Public,
        }
    }
}

/// The IPv4 address to which an IPv6 one leads: mapped, compatible, NAT64 or 6to4.
fn carried(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, .., high, low]
        | [0x2002, high, low, ..] => Some((u32::from(high) << 16 | u32::from(low)).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn addresses_fall_in_their_classes() {
        for (reach, addresses) in [
            (Reach::Public, "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::203.0.113.7"),
            (Reach::Private, "127.0.0.1 127.9.9.9 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 ::1 fd12::1"),
            (Reach::Forbidden, "169.254.169.254 0.0.0.0 100.100.100.200 224.0.0.1 :: fe80::1 fd00:ec2::254"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Reach::of(address.parse().unwrap()), reach, "{address}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_ipv6_spelling_widens_an_address(first in prop::sample::select(&[10_u8, 127, 169, 203][..]), rest: [u8; 2]) {
            let inner = Ipv4Addr::new(first, 254, rest[0], rest[1]);
            let six_to_four = format!("2002:{first:x}fe:{:x}::1", u16::from_be_bytes(rest));
            for outer in [format!("::ffff:{inner}"), format!("::{inner}"), format!("64:ff9b::{inner}"), six_to_four] {
                prop_assert_eq!(Reach::of(outer.parse().unwrap()), Reach::of(inner.into()));
            }
        }
    }
}
