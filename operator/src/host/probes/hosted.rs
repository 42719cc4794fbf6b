//! Probes between the hosts' own addresses on the pod network, for an addon whose pods the agent cannot stand in for.
//!
//! They cross the addon's routes and tunnel, but not the hosts' forwarding.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use futures::FutureExt;
use podnet_crds::cidr::Family;
use tokio::net::UdpSocket;

use super::wire::{Frame, Message, ProbeEnd, TO_PORT};

/// The size of an Ethernet header, which a frame has before the packet.
const LINK_HEADER: usize = 14;

/// One for each address. They take and give the frames that a tap would.
pub struct Sockets(Vec<(SocketAddr, UdpSocket)>);

impl Sockets {
    pub async fn open(addresses: &[IpAddr]) -> anyhow::Result<Self> {
        let mut sockets = Vec::new();
        for own in addresses.iter().map(|address| SocketAddr::new(*address, TO_PORT)) {
            sockets.push((own, UdpSocket::bind(own).await.with_context(|| format!("cannot listen on UDP {own}"))?));
        }
        Ok(Self(sockets))
    }

    /// A frame that cannot be sent is lost like any other.
    pub fn send(&self, frame: &[u8]) -> Option<usize> {
        let Frame { from, to, message } = Frame::decode(frame)?;
        let (own, socket) = self.0.iter().find(|(own, _)| own.ip() == from.socket.ip())?;
        let payload = message.encode(Family::of(own.ip()), (frame.len() - LINK_HEADER).try_into().ok()?);
        socket.try_send_to(&payload, to.socket).ok()
    }

    /// The next datagram, if it is a probe.
    pub async fn receive(&self) -> Option<Vec<u8>> {
        let next = self.0.iter().map(|(own, socket)| {
            let read = async move {
                let mut start = [0; 64];
                let (length, sender) = socket.recv_from(&mut start).await.ok()?;
                let [from, to] = [sender, *own].map(|socket| ProbeEnd { mac: Default::default(), socket });
                Frame { from, to, message: Message::decode(&start[..length])? }.encode(0)
            };
            read.boxed()
        });
        futures::future::select_all(next).await.0
    }
}
