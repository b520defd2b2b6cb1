//! A sandbox's resolver. It gives each name a made-up address and asks nobody, so no name leaves the machine. When the
//! program connects to that address, the proxy gets the name.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;

use crate::{MADE_UP_ADDRESS, Stream, locked};

const MAX_NAMES: usize = 4096;
const MAX_QUERY_BYTES: usize = 512;
const TTL_SECONDS: u32 = 3600;

/// The names that one sandbox has looked up.
#[derive(Default)]
pub(super) struct Names(Mutex<Table>);

/// Each name with its place in the order in which they came, and the other way round.
#[derive(Default)]
struct Table {
    places: HashMap<String, u32>,
    names: Vec<String>,
}

impl Names {
    /// The host and port that a program means by this address.
    pub fn authority(&self, to: SocketAddr) -> String {
        let IpAddr::V4(address) = to.ip() else { return to.to_string() };
        let place = address.to_bits().wrapping_sub(MADE_UP_ADDRESS.to_bits());
        match locked(&self.0).names.get(place as usize) {
            Some(name) => format!("{name}:{}", to.port()),
            None => to.to_string(),
        }
    }

    pub async fn serve_datagrams(&self, socket: UdpSocket) -> io::Result<()> {
        let mut query = [0; MAX_QUERY_BYTES];
        loop {
            let (length, from) = socket.recv_from(&mut query).await?;
            if let Some(reply) = self.reply(&query[..length]) {
                _ = socket.send_to(&reply, from).await;
            }
        }
    }

    pub async fn serve_stream(&self, mut stream: Stream) -> io::Result<()> {
        let mut buffer = [0; MAX_QUERY_BYTES];
        loop {
            let length = stream.read_u16().await?.into();
            let query = buffer.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
            stream.read_exact(query).await?;
            let reply = self.reply(query).ok_or(io::ErrorKind::InvalidData)?;
            stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
        }
    }

    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let ([question], mut reply) = (&query.questions[..], Packet::new_reply(query.id())) else {
            return None;
        };
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        match self.answer(question) {
            Ok(address) => reply.answers.extend(address.map(|address| {
                ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, RData::A(address.into()))
            })),
            Err(code) => *reply.rcode_mut() = code,
        }
        reply.build_bytes_vec().ok()
    }

    /// Other kinds of record are refused, since an empty answer would say that the name has none.
    fn answer(&self, question: &Question<'_>) -> Result<Option<Ipv4Addr>, RCODE> {
        match question.qtype {
            QTYPE::TYPE(TYPE::A) => {
                self.address_of(question.qname.to_string().to_ascii_lowercase()).map(Some)
            }
            QTYPE::TYPE(TYPE::AAAA | TYPE::HTTPS) => Ok(None),
            QTYPE::TYPE(TYPE::PTR) => Err(RCODE::NameError),
            _ => Err(RCODE::Refused),
        }
    }

    fn address_of(&self, name: String) -> Result<Ipv4Addr, RCODE> {
        if !crate::proxy::is_host_name(&name) {
            return Err(RCODE::NameError);
        }
        let Table { places, names } = &mut *locked(&self.0);
        if !places.contains_key(&name) {
            if names.len() >= MAX_NAMES {
                return Err(RCODE::ServerFailure);
            }
            places.insert(name.clone(), names.len() as u32);
            names.push(name.clone());
        }
        Ok(Ipv4Addr::from_bits(MADE_UP_ADDRESS.to_bits() + places[&name]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use simple_dns::Name;

    use super::*;

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
        query.build_bytes_vec().unwrap()
    }

    fn look_up(names: &Names, name: &str, kind: TYPE) -> (RCODE, Option<SocketAddr>) {
        let reply = names.reply(&query(name, kind)).unwrap();
        let reply = Packet::parse(&reply).unwrap();
        let address = reply.answers.first().map(|answer| match &answer.rdata {
            RData::A(record) => SocketAddr::from((Ipv4Addr::from_bits(record.address), 443)),
            other => panic!("{other:?}"),
        });
        (reply.rcode(), address)
    }

    #[test]
    fn an_address_leads_back_to_its_name_until_the_table_is_full() {
        let names = Names::default();
        for number in 0..MAX_NAMES {
            let address = look_up(&names, &format!("Host{number}.example"), TYPE::A).1.unwrap();
            assert_eq!(names.authority(address), format!("host{number}.example:443"));
        }
        assert_eq!(look_up(&names, "more.example", TYPE::A), (RCODE::ServerFailure, None));
        assert_eq!(look_up(&names, "host0.example", TYPE::A).1, Some((MADE_UP_ADDRESS, 443).into()));
        assert_eq!(names.authority("203.0.113.7:80".parse().unwrap()), "203.0.113.7:80");
    }

    #[test]
    fn only_a_hosts_name_has_an_address_and_other_records_are_refused() {
        let names = Names::default();
        assert_eq!(look_up(&names, "a b\r\n.example", TYPE::A), (RCODE::NameError, None));
        assert_eq!(look_up(&names, "a.example", TYPE::AAAA), (RCODE::NoError, None));
        assert_eq!(look_up(&names, "a.example", TYPE::MX), (RCODE::Refused, None));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_query_gets_a_reply_that_parses_or_none(damage in prop::collection::vec((0..80_usize, any::<u8>()), 1..8)) {
            let mut bytes = query("a.example", TYPE::A);
            bytes.resize(80, 0);
            for (at, byte) in damage {
                bytes[at] = byte;
            }
            prop_assert!(Names::default().reply(&bytes).is_none_or(|reply| Packet::parse(&reply).is_ok()));
        }
    }
}
