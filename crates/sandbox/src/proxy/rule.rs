//! Hosts as they are granted, and as a script asks for them. Pure functions.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use hyper::http::uri::Authority;
use ipnet::IpNet;

use super::address::Reach;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A host's name or its IP address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Host {
    /// In lower case, with no dot at the end.
    Name(String),
    Address(IpAddr),
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
        };
        // Resolvers read `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next()?;
        let is_number = last.bytes().all(|c| c.is_ascii_digit()) || last.starts_with("0x");
        (name.len() < 254 && name.split('.').all(is_label) && !is_number).then_some(Self::Name(name))
    }
}

/// Where a script wants to connect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    pub(super) fn of(authority: &Authority, usual_port: u16) -> Option<Self> {
        let (host, port) = split_port(authority.as_str().rsplit('@').next()?)?;
        Some(Self { host: Host::parse(host)?, port: port.unwrap_or(usual_port) })
    }

    /// Its addresses, if no resolver is needed for them.
    pub(super) fn known_addresses(&self) -> Option<Vec<IpAddr>> {
        match &self.host {
            Host::Address(address) => Some(vec![*address]),
            Host::Name(name) => match name.rsplit('.').next() {
                Some("localhost") => Some(LOOPBACK.into()),
                Some("invalid") => Some(Vec::new()),
                _ => None,
            },
        }
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.known_addresses().is_some_and(|addresses| addresses.iter().any(IpAddr::is_loopback))
    }

    /// As a certificate has it.
    pub(super) fn name(&self) -> String {
        match &self.host {
            Host::Name(name) => name.clone(),
            Host::Address(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(f, "{name}:{}", self.port),
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
        }
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            let is_digits = port.bytes().all(|c| c.is_ascii_digit());
            Some((host, Some(port.parse().ok().filter(|port| *port > 0 && is_digits)?)))
        }
        _ => Some((text, None)),
    }
}

/// The hosts that one grant opens. It is a name, `*.name`, `*`, an address or a CIDR range; with a port, or else for
/// every port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
}

/// The part of a [`HostRule`] that says which hosts it covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pattern {
    Any,
    Name(String),
    /// Names that end in this, which starts with a dot.
    Below(String),
    Range(IpNet),
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = split_port(text.trim())?;
            let pattern = match (host.strip_prefix("*."), host.trim_matches(['[', ']']).parse::<IpNet>()) {
                _ if host == "*" => Pattern::Any,
                (_, Ok(range)) => Pattern::Range(range.trunc()),
                (below, _) => match (Host::parse(below.unwrap_or(host))?, below) {
                    (Host::Name(name), Some(_)) => Pattern::Below(format!(".{name}")),
                    (Host::Name(name), None) => Pattern::Name(name),
                    (Host::Address(address), None) => Pattern::Range(address.into()),
                    (Host::Address(_), Some(_)) => return None,
                },
            };
            Some(Self { pattern, port })
        };
        match parse() {
            Some(Self { pattern: Pattern::Range(range), .. })
                if Reach::of_range(range) == Reach::Forbidden =>
            {
                Err(format!(
                    "`{text}` is link-local, a cloud's metadata service or no host at all, and can never be granted"
                ))
            }
            Some(rule) => Ok(rule),
            None => Err(format!(
                "`{text}` is not a host such as `api.example.com`, `*.example.com`, `10.0.0.0/8` or `127.0.0.1:8080`, with no scheme or path"
            )),
        }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.pattern {
            Pattern::Any => "*".into(),
            Pattern::Name(name) => name.clone(),
            Pattern::Below(end) => format!("*{end}"),
            Pattern::Range(range) if range.prefix_len() == range.max_prefix_len() => range.addr().to_string(),
            Pattern::Range(range) => range.to_string(),
        };
        match self.port {
            Some(port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Some(port) => write!(f, "{host}:{port}"),
            None => f.write_str(&host),
        }
    }
}

impl HostRule {
    /// Every host that can be granted at all.
    pub fn everywhere() -> Vec<Self> {
        let ranges = super::address::PRIVATE.iter().map(ToString::to_string);
        ranges.chain(["*".into()]).filter_map(|rule| rule.parse().ok()).collect()
    }

    /// Whether it takes in hosts that anyone can own.
    pub fn is_open_ended(&self) -> bool {
        match &self.pattern {
            Pattern::Any => true,
            Pattern::Below(end) => end != ".localhost" && is_public_suffix(&end[1..]),
            Pattern::Range(range) => Reach::of_range(*range) == Reach::Public && range.prefix_len() < 16,
            Pattern::Name(_) => false,
        }
    }

    /// Whether it opens a loopback or private address.
    pub fn is_private(&self) -> bool {
        match &self.pattern {
            Pattern::Range(range) => Reach::of_range(*range) == Reach::Private,
            Pattern::Name(name) => name == "localhost",
            Pattern::Any | Pattern::Below(_) => false,
        }
    }

    /// Whether it names all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        (self.port.is_none() || self.port == other.port)
            && match (&self.pattern, &other.pattern) {
                (Pattern::Any, _) => true,
                (Pattern::Name(own), Pattern::Name(name)) => own == name,
                (Pattern::Below(end), Pattern::Name(name) | Pattern::Below(name)) => name.ends_with(end),
                (Pattern::Range(own), Pattern::Range(range)) => own.contains(range),
                _ => false,
            }
    }

    /// Whether it means the target as the script wrote it.
    pub(super) fn matches(&self, target: &Target) -> bool {
        self.port.is_none_or(|port| port == target.port)
            && match (&self.pattern, &target.host) {
                (Pattern::Any, _) => true,
                (Pattern::Name(own), Host::Name(name)) => own == name,
                (Pattern::Below(end), Host::Name(name)) => name.ends_with(end),
                (Pattern::Range(range), Host::Address(address)) => range.contains(address),
                _ => false,
            }
    }

    /// A range names a private address only if all of it is private, so `0.0.0.0/0` names none.
    fn names_private(&self, address: IpAddr, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && match &self.pattern {
                Pattern::Range(range) => {
                    range.contains(&address) && Reach::of_range(*range) == Reach::Private
                }
                Pattern::Name(name) => name == "localhost" && LOOPBACK.contains(&address),
                _ => false,
            }
    }
}

/// Whether anyone can register a name directly below this one, as below `com`, `co.uk` or `github.io`.
fn is_public_suffix(name: &str) -> bool {
    // The list has wildcard entries, which only a name below this one matches.
    let below = format!("any.{name}");
    !name.contains('.') || psl::suffix_str(&below).is_none_or(|suffix| suffix.len() >= name.len())
}

/// Why a target is out of reach.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Block {
    Ungranted,
    /// Its name is granted, but leads to this private address, which is not.
    Private(SocketAddr),
    Forbidden,
}

/// Whether the resolver may be asked. A name that is not granted must not leave the machine even as a query.
pub(super) fn may_resolve(rules: &[HostRule], target: &Target) -> bool {
    rules.iter().any(|rule| rule.matches(target))
}

/// Whether it is a name that a host can have.
#[cfg(target_os = "linux")]
pub(crate) fn is_host_name(text: &str) -> bool {
    matches!(Host::parse(text), Some(Host::Name(_)))
}

pub(super) fn opens_loopback(rules: &[HostRule], port: u16) -> bool {
    rules.iter().any(|rule| rule.names_private(LOOPBACK[0], port))
}

/// A direct connection to the loopback does not say how the script spelled it, so it gets the spelling of its grant.
pub(super) fn as_granted(rules: &[HostRule], target: Target) -> Target {
    if !matches!(target.host, Host::Address(address) if LOOPBACK.contains(&address)) {
        return target;
    }
    let spellings = [Host::Address(LOOPBACK[0]), Host::Name("localhost".into()), Host::Address(LOOPBACK[1])]
        .map(|host| Target { host, port: target.port });
    let is_granted = |spelled: &&Target| rules.iter().any(|rule| rule.is_private() && rule.matches(spelled));
    spellings.iter().find(is_granted).unwrap_or(&spellings[0]).clone()
}

/// Those of the target's addresses that may be connected to; none only if it has none.
pub(super) fn admit(
    rules: &[HostRule],
    target: &Target,
    addresses: &[IpAddr],
) -> Result<Vec<SocketAddr>, Block> {
    let is_granted = may_resolve(rules, target);
    let is_literal = target.known_addresses().is_some();
    let judge = |address: &IpAddr| {
        let place = SocketAddr::new(address.to_canonical(), target.port);
        let is_named = || rules.iter().any(|rule| rule.names_private(place.ip(), target.port));
        match Reach::of(place.ip()) {
            Reach::Forbidden => Err(Block::Forbidden),
            Reach::Public if is_granted => Ok(place),
            Reach::Private if (is_granted || is_literal) && is_named() => Ok(place),
            Reach::Private if is_granted && !is_literal => Err(Block::Private(place)),
            Reach::Private
                if matches!(&target.host, Host::Name(name) if name != "localhost") && is_granted =>
            {
                Err(Block::Private(place))
            }
            _ => Err(Block::Ungranted),
        }
    };
    let admitted: Vec<SocketAddr> = addresses.iter().filter_map(|address| judge(address).ok()).collect();
    match addresses.first() {
        Some(address) if admitted.is_empty() => judge(address).map(|_| admitted),
        None if !is_granted => Err(Block::Ungranted),
        _ => Ok(admitted),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `resolved` is what a resolver would answer.
    fn verdict(rules: &str, target: &str, resolved: &str) -> String {
        let rules: Vec<HostRule> = rules.split_whitespace().map(|rule| rule.parse().unwrap()).collect();
        let target = Target::of(&target.parse().unwrap(), 443).unwrap();
        let resolved = resolved.split_whitespace().map(|address| address.parse().unwrap()).collect();
        format!("{:?}", admit(&rules, &target, &target.known_addresses().unwrap_or(resolved)))
    }

    #[test]
    fn a_grant_opens_what_it_names_and_no_more() {
        let (public, no) = ("203.0.113.7", "Err(Ungranted)");
        for (rules, target, resolved, expected) in [
            ("", "a.example", public, no),
            ("a.example", "A.Example.:8443", public, "Ok([203.0.113.7:8443])"),
            ("a.example:443", "a.example:80", public, no),
            ("a.example", "b.a.example", public, no),
            ("*.a.example", "c.b.a.example", public, "Ok([203.0.113.7:443])"),
            ("*.a.example", "a.example", public, no),
            ("*.a.example", "ba.example", public, no),
            ("203.0.113.0/24:443", public, "", "Ok([203.0.113.7:443])"),
            ("203.0.113.0/24", "a.example", public, no),
            ("*", public, "", "Ok([203.0.113.7:443])"),
            ("* 0.0.0.0/0 ::/0", "10.0.0.1", "", no),
            ("*", "localhost", "", no),
            ("*", "[::ffff:127.0.0.1]", "", no),
            ("a.example", "a.example", "10.0.0.1", "Err(Private(10.0.0.1:443))"),
            ("a.example", "a.example", "127.0.0.1 203.0.113.7", "Ok([203.0.113.7:443])"),
            ("a.example 10.0.0.0/8", "a.example", "10.0.0.1", "Ok([10.0.0.1:443])"),
            ("10.0.0.0/8", "a.example", "10.0.0.1", no),
            ("127.0.0.1:80", "localhost:80", "", "Ok([127.0.0.1:80])"),
            ("localhost:80", "[::1]:80", "", "Ok([[::1]:80])"),
            ("localhost:80", "127.0.0.1:81", "", no),
            ("* 0.0.0.0/0 100.64.0.0/10", "100.100.100.200", "", "Err(Forbidden)"),
            ("a.example 0.0.0.0/0", "a.example", "::ffff:169.254.169.254", "Err(Forbidden)"),
        ] {
            assert_eq!(verdict(rules, target, resolved), expected, "{rules} for {target}");
        }
    }

    #[test]
    fn a_wildcard_is_open_ended_where_anyone_can_register_a_name() {
        let is_open_ended = |rule: &str| rule.parse::<HostRule>().unwrap().is_open_ended();
        for rule in
            ["*", "*.com", "*.corp", "*.co.uk", "*.CO.UK.:443", "*.github.io", "*.compute.amazonaws.com"]
        {
            assert!(is_open_ended(rule), "{rule}");
        }
        for rule in
            ["github.io", "*.example.com", "*.example.co.uk", "*.me.github.io", "*.a.corp", "*.localhost"]
        {
            assert!(!is_open_ended(rule), "{rule}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "",
            "https://a.example",
            "a.example/x",
            "a.*",
            "*a.example",
            "a:0",
            "a:+1",
            "a:70000",
            "a b",
            "-a",
            "127.1",
            "0x7f000001",
            "2130706433",
            "*.1.2.3.4",
            "169.254.169.254",
            "fe80::/64",
        ] {
            assert!(text.parse::<HostRule>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_rule_reads_back_and_is_safe_to_show(text in r"(\*\.?|\[)?([aZ1:./-]|::1|10\.0\.0\.0|/8){0,5}\]?(:80)?") {
            if let Ok(rule) = text.parse::<HostRule>() {
                prop_assert!(!rule.to_string().starts_with('-'));
                prop_assert_eq!(rule.to_string().parse(), Ok(rule));
            }
        }
    }
}
