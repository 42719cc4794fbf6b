//! The probes as bytes. No I/O.

use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, LinkSlice, PacketBuilder, UdpHeaderSlice};
use podnet_crds::cidr::Family;

use crate::host::Mac;

/// The UDP port that agents send from, answers included. No probe is thus a reply in conntrack's eyes, and a firewall
/// that accepts established connections first still judges each one as it would a pod's new connection.
/// The probes that try another backend or MTU also go to it.
pub const FROM_PORT: u16 = 9746;
/// The port that probes go to.
pub const TO_PORT: u16 = 9747;
/// The ports that a probe pod sends from. It gets an ordinary reply.
pub const POD_PORTS: std::ops::RangeInclusive<u16> = 9748..=9999;

const MAGIC: &[u8; 7] = b"podnet1";
const UDP_HEADER: usize = 8;

/// What a probe says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message {
    pub is_answer: bool,
    /// It fills a packet, and so must its answer.
    pub is_full: bool,
    /// The largest packet that a pod on the sender's node takes.
    pub accepts: u16,
    /// The asker's name for the path, which the answer repeats.
    pub token: u64,
}

impl Message {
    /// A UDP payload. That of a full message makes an IP packet of `size` bytes.
    pub fn encode(&self, family: Family, size: u16) -> Vec<u8> {
        let flags = [self.is_answer.into(), self.is_full.into()];
        let mut bytes = [&MAGIC[..], &flags, &self.accepts.to_be_bytes(), &self.token.to_be_bytes()].concat();
        let headers = UDP_HEADER + if family == Family::V4 { 20 } else { 40 };
        let full = usize::from(size).saturating_sub(headers);
        bytes.resize(if self.is_full { full.max(bytes.len()) } else { bytes.len() }, 0);
        bytes
    }

    /// Reads the start of a UDP payload.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[is_answer, is_full, high, low], rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (accepts, token) = (u16::from_be_bytes([high, low]), u64::from_be_bytes(*rest.first_chunk()?));
        Some(Self { is_answer: is_answer != 0, is_full: is_full != 0, accepts, token })
    }
}

/// One end of a probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProbeEnd {
    pub mac: Mac,
    pub socket: SocketAddr,
}

/// A probe with its addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub from: ProbeEnd,
    pub to: ProbeEnd,
    pub message: Message,
}

impl Frame {
    /// An Ethernet frame. `None` if the ends are of different families.
    pub fn encode(&self, size: u16) -> Option<Vec<u8>> {
        let (link, hops) = (PacketBuilder::ethernet2(self.from.mac, self.to.mac), 64);
        let packet = match (self.from.socket.ip(), self.to.socket.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let header =
                    etherparse::Ipv4Header::new(0, hops, etherparse::IpNumber::UDP, from.octets(), to.octets());
                // A hop that knows of a smaller MTU tells pods so, and they adapt. It cannot tell a probe, but may cut it up.
                // A trial is to show that none has to.
                let header = etherparse::Ipv4Header {
                    dont_fragment: self.to.socket.port() == FROM_PORT,
                    identification: fastrand::u16(..),
                    ..header.ok()?
                };
                link.ip(etherparse::IpHeaders::Ipv4(header, Default::default()))
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), hops),
            _ => return None,
        };
        let (payload, mut bytes) = (self.message.encode(Family::of(self.to.socket.ip()), size), Vec::new());
        packet.udp(self.from.socket.port(), self.to.socket.port()).write(&mut bytes, &payload).ok()?;
        Some(bytes)
    }

    /// Reads the start of a frame, or of its first fragment.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let packet = LaxSlicedPacket::from_ethernet(bytes).ok()?;
        let LinkSlice::Ethernet2(link) = packet.link.as_ref()? else { return None };
        let (from, to): (IpAddr, IpAddr) = match packet.net.as_ref()? {
            LaxNetSlice::Ipv4(it) => (it.header().source_addr().into(), it.header().destination_addr().into()),
            LaxNetSlice::Ipv6(it) => (it.header().source_addr().into(), it.header().destination_addr().into()),
            LaxNetSlice::Arp(_) => return None,
        };
        let datagram = packet.ip_payload()?.payload;
        let ports = UdpHeaderSlice::from_slice(datagram).ok()?;
        Some(Self {
            from: ProbeEnd { mac: link.source(), socket: (from, ports.source_port()).into() },
            to: ProbeEnd { mac: link.destination(), socket: (to, ports.destination_port()).into() },
            message: Message::decode(datagram.get(UDP_HEADER..)?)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_probe_has_exactly_its_size_and_its_start_is_enough_to_read_it() {
        for address in ["10.0.1.254", "fd00::ffff"] {
            let end = |port| ProbeEnd { mac: [2; 6], socket: (address.parse::<IpAddr>().unwrap(), port).into() };
            let message = Message { is_answer: false, is_full: true, accepts: 8950, token: u64::MAX - 7 };
            let frame = Frame { from: end(FROM_PORT), to: end(TO_PORT), message };
            let bytes = frame.encode(1450).unwrap();
            assert_eq!((bytes.len() - 14, Frame::decode(&bytes[..96])), (1450, Some(frame)));
            assert!(Frame { message: Message { is_full: false, ..message }, ..frame }.encode(1450).unwrap().len() < 96);
            assert!((0..60).all(|length| Frame::decode(&bytes[..length]).is_none()));
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..5000 {
                let mut damaged = bytes[..96].to_vec();
                (0..3).for_each(|_| damaged[random.usize(12..96)] = random.u8(..));
                assert!(Frame::decode(&damaged).is_none_or(|read| read.from.mac == [2; 6]));
            }
        }
    }
}
