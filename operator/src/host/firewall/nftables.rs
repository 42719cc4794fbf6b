//! Reads and writes nftables over netlink.
//!
//! The `nft` program is not used: it parses every set on the host, and crashes on those that a later version wrote.
//! That rules out the `nftables` crate, which runs it; and `rustables` is under the GPL.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use anyhow::Context;
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, DataAttribute, GenAttribute, GenMessage, Hook, ListAttribute,
    NfTablesMessage as Message, RuleAttribute, RuleMessage, SetAttribute, SetElementAttribute, SetElementList,
    SetElementMessage, SetFlags, SetMessage, TableAttribute, TableMessage,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily as Proto,
};
use podnet_crds::cidr::Family;
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NetlinkMessage, NetlinkPayload};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;
use rtnetlink::sys::{Socket, SocketAddr};

use super::{AddressSet, Chain, Rule, Test, octets};
use crate::host::net::netlink::{ask, serialize};

/// The number of the nftables subsystem, which a batch names.
const SUBSYSTEM: u16 = 10;
/// The most elements of a set in one message, whose list has a length of 16 bits.
const ELEMENTS_AT_ONCE: usize = 1000;

/// A chain, by its table.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub family: Proto,
    pub table: String,
    pub chain: String,
}

/// One step of a transaction.
pub struct BatchStep(Proto, Message, u16);

impl Place {
    fn rule(&self, more: impl IntoIterator<Item = RuleAttribute>) -> RuleMessage {
        let place = [RuleAttribute::Table(self.table.clone()), RuleAttribute::Chain(self.chain.clone())];
        RuleMessage { attributes: place.into_iter().chain(more).collect() }
    }

    /// Adds a rule before the one with a handle, or else at the end.
    pub fn add(&self, rule: &Rule, comment: Option<&str>, before: Option<u64>) -> BatchStep {
        let expressions = rule.expressions(self.family == Proto::Inet);
        let mut attributes = vec![RuleAttribute::Expressions(expressions.into_iter().map(Into::into).collect())];
        // The form in which nft and iptables keep a comment: its type, its length, and the text with a final zero.
        let as_data = |text: &str| [&[0, text.len() as u8 + 1], text.as_bytes(), &[0]].concat();
        attributes.extend(comment.map(as_data).map(RuleAttribute::UserData));
        attributes.extend(before.map(RuleAttribute::Position));
        let flags = if before.is_some() { NLM_F_CREATE } else { NLM_F_CREATE | NLM_F_APPEND };
        BatchStep(self.family, Message::NewRule(self.rule(attributes)), flags)
    }

    /// Deletes the rule with a handle.
    pub fn delete(&self, handle: u64) -> BatchStep {
        BatchStep(self.family, Message::DeleteRule(self.rule([RuleAttribute::Handle(handle)])), 0)
    }

    /// Deletes every rule.
    pub fn flush(&self) -> BatchStep {
        BatchStep(self.family, Message::DeleteRule(self.rule([])), 0)
    }

    /// Deletes the chain, which must be empty and unused by then.
    pub fn remove(&self) -> BatchStep {
        let attributes = vec![ChainAttribute::Table(self.table.clone()), ChainAttribute::Name(self.chain.clone())];
        BatchStep(self.family, Message::DeleteChain(ChainMessage { attributes }), 0)
    }
}

/// The number by which a rule is deleted.
pub fn handle(rule: &RuleMessage) -> Option<u64> {
    rule.attributes.iter().find_map(|it| if let RuleAttribute::Handle(handle) = it { Some(*handle) } else { None })
}

/// Whether a rule has one of these texts anywhere, as in its comment or the name of the chain that it leads to.
pub fn mentions(rule: &RuleMessage, texts: &[&str]) -> bool {
    let bytes = serialize(message(Proto::Unspec, Message::NewRule(rule.clone())), 0);
    texts.iter().any(|text| String::from_utf8_lossy(&bytes).contains(text))
}

/// Deletes a table.
pub fn remove_table(family: Proto, table: &str) -> BatchStep {
    BatchStep(family, Message::DeleteTable(TableMessage { attributes: vec![TableAttribute::Name(table.into())] }), 0)
}

fn message(family: Proto, inner: Message) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), inner)
}

async fn read(family: Proto, request: Message, flags: u16, mut take: impl FnMut(Proto, Message)) -> anyhow::Result<()> {
    let take = |reply: NetfilterMessage| {
        if let NetfilterMessageInner::NfTables(inner) = reply.inner {
            take(reply.header.family, inner);
        }
    };
    ask(NETLINK_NETFILTER, message(family, request), flags, take).await.context("cannot read the nftables rules")
}

/// A number that changes with every change to any table.
pub async fn generation() -> anyhow::Result<Option<u32>> {
    let (request, mut found) = (Message::GetGen(GenMessage { attributes: Vec::new() }), None);
    let take = |_, reply| {
        if let Message::NewGen(GenMessage { attributes }) = reply {
            found = attributes.iter().find_map(|it| if let GenAttribute::Id(id) = it { Some(*id) } else { None });
        }
    };
    read(Proto::Unspec, request, 0, take).await?;
    Ok(found)
}

/// Shows every chain on the host to `take`.
pub async fn each_chain(mut take: impl FnMut(Proto, Vec<ChainAttribute>)) -> anyhow::Result<()> {
    let take = |family, reply| {
        if let Message::NewChain(chain) = reply {
            take(family, chain.attributes);
        }
    };
    let request = Message::GetChain(ChainMessage { attributes: Vec::new() });
    read(Proto::Unspec, request, NLM_F_DUMP, take).await
}

/// The rules of a table, or of one of its chains, in order.
pub async fn rules(family: Proto, table: &str, chain: Option<&str>) -> anyhow::Result<Vec<RuleMessage>> {
    let chain = chain.map(|name| RuleAttribute::Chain(name.into()));
    let (attributes, mut found) = ([RuleAttribute::Table(table.into())].into_iter().chain(chain).collect(), Vec::new());
    let take = |_, reply| {
        if let Message::NewRule(rule) = reply {
            found.push(rule);
        }
    };
    read(family, Message::GetRule(RuleMessage { attributes }), NLM_F_DUMP, take).await?;
    Ok(found)
}

/// Takes all the steps, or none.
pub fn commit(steps: impl IntoIterator<Item = BatchStep>) -> std::io::Result<()> {
    let bracket = |control: ControlMessage| {
        let header = NetfilterHeader::new(Proto::Unspec, 0, SUBSYSTEM);
        serialize(NetfilterMessage::new(header, NetfilterMessageInner::None(control)), 0)
    };
    let mut bytes = bracket(ControlMessage::BatchBegin);
    bytes
        .extend(steps.into_iter().flat_map(|BatchStep(family, inner, flags)| serialize(message(family, inner), flags)));
    bytes.extend(bracket(ControlMessage::BatchEnd));
    let socket = Socket::new(NETLINK_NETFILTER)?;
    socket.set_non_blocking(true)?;
    // A transaction is one datagram. Only a large one needs the right to exceed the usual buffer.
    let _ = rustix::net::sockopt::set_socket_send_buffer_size_force(&socket, bytes.len() + 4096);
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;
    // The kernel has done the work by now, and answers only with errors.
    match socket.recv_from_full() {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        reply => match NetlinkMessage::<NetfilterMessage>::deserialize(&reply?.0).map(|it| it.payload) {
            Ok(NetlinkPayload::Error(error)) => Err(error.to_io()),
            other => Err(std::io::Error::other(format!("an unexpected reply: {other:?}"))),
        },
    }
}

/// One of podnet's tables as the kernel has it: its flags and its rules.
type Listing = (Vec<TableAttribute>, Vec<RuleMessage>);

async fn list(table: &str) -> anyhow::Result<Listing> {
    let (name, mut own) = (TableAttribute::Name(table.into()), Vec::new());
    let take = |_, reply| match reply {
        Message::NewTable(found) if found.attributes.contains(&name) => own = found.attributes,
        _ => {}
    };
    let request = Message::GetTable(TableMessage { attributes: Vec::new() });
    read(Proto::Inet, request, NLM_F_DUMP, take).await?;
    Ok((own, rules(Proto::Inet, table, None).await?))
}

/// The steps that add a set. It is constant, so the kernel lets nobody change it for as long as a rule uses it.
fn add_set(table: &str, id: u32, family: Family, set: &AddressSet) -> Vec<BatchStep> {
    // The types by which `nft` prints the elements as addresses.
    let (key_type, key_length) = if family == Family::V4 { (7, 4) } else { (8, 16) };
    let attributes = vec![
        SetAttribute::Table(table.into()),
        SetAttribute::Name(set.name.into()),
        SetAttribute::Flags(SetFlags::Constant),
        SetAttribute::KeyType(key_type),
        SetAttribute::KeyLen(key_length),
        SetAttribute::Id(id),
    ];
    let mut steps = vec![BatchStep(Proto::Inet, Message::NewSet(SetMessage { attributes }), NLM_F_CREATE)];
    for addresses in set.addresses.chunks(ELEMENTS_AT_ONCE) {
        let keys = addresses.iter().map(|address| SetElementAttribute::Key(DataAttribute::Value(octets(*address))));
        let attributes = vec![
            SetElementList::Table(table.into()),
            SetElementList::Set(set.name.into()),
            SetElementList::Elements(keys.map(|key| ListAttribute::Element(vec![key])).collect()),
        ];
        steps.push(BatchStep(Proto::Inet, Message::NewSetElement(SetElementMessage { attributes }), NLM_F_CREATE));
    }
    steps
}

/// The sets that some chains look in, by name.
fn sets(chains: &[Chain]) -> BTreeMap<&'static str, (Family, &AddressSet)> {
    let mut sets = BTreeMap::new();
    for rule in chains.iter().flat_map(|chain| &chain.rules) {
        sets.extend(rule.tests.iter().filter_map(Test::set).map(|set| (set.name, (rule.family, set))));
    }
    sets
}

fn place(table: &str, chain: &Chain) -> Place {
    Place { family: Proto::Inet, table: table.into(), chain: chain.name.into() }
}

/// The steps that give an `inet` table these chains, all empty. With none, there is no table.
fn recreate(table: &str, chains: &[Chain]) -> Vec<BatchStep> {
    let step = |message, flags| BatchStep(Proto::Inet, message, flags);
    let named = || TableMessage { attributes: vec![TableAttribute::Name(table.into())] };
    // Adding the table first makes deleting it succeed whether or not it was there.
    let mut steps = vec![step(Message::NewTable(named()), NLM_F_CREATE), step(Message::DeleteTable(named()), 0)];
    steps.extend(chains.first().map(|_| step(Message::NewTable(named()), NLM_F_CREATE)));
    for chain in chains {
        let attributes = vec![
            ChainAttribute::Table(table.into()),
            ChainAttribute::Name(chain.name.into()),
            ChainAttribute::Hook(vec![Hook::Number(chain.hook.into()), Hook::Priority(chain.priority as u32)]),
            ChainAttribute::Type(chain.kind.into()),
        ];
        steps.push(step(Message::NewChain(ChainMessage { attributes }), NLM_F_CREATE));
    }
    steps
}

/// The steps that take the rules and the sets out of a table that has these chains.
fn empty(table: &str, chains: &[Chain]) -> Vec<BatchStep> {
    let mut steps = Vec::from_iter(chains.iter().map(|chain| place(table, chain).flush()));
    for name in sets(chains).into_keys() {
        let attributes = vec![SetAttribute::Table(table.into()), SetAttribute::Name(name.into())];
        steps.push(BatchStep(Proto::Inet, Message::DeleteSet(SetMessage { attributes }), 0));
    }
    steps
}

/// The steps that give empty chains their rules.
fn fill(table: &str, chains: &[Chain]) -> Vec<BatchStep> {
    let mut steps = Vec::new();
    for (id, (family, set)) in (1..).zip(sets(chains).into_values()) {
        steps.extend(add_set(table, id, family, set));
    }
    for chain in chains {
        steps.extend(chain.rules.iter().map(|rule| place(table, chain).add(rule, None, None)));
    }
    steps
}

fn differ_only_in_rules(old: &[Chain], new: &[Chain]) -> bool {
    let head = |chain: &Chain| (chain.name, chain.kind, chain.hook, chain.priority);
    old.iter().map(head).eq(new.iter().map(head))
}

/// Keeps podnet's own tables as wanted.
#[derive(Default)]
pub struct Tables {
    /// For each table: the chains last loaded, and how the kernel listed them then.
    loaded: BTreeMap<&'static str, (Vec<Chain>, Listing)>,
}

impl Tables {
    /// Gives a table these chains, in one transaction, unless it has them untouched. No chain means no table.
    /// Returns whether something else had changed it.
    pub async fn ensure(&mut self, table: &'static str, chains: Vec<Chain>) -> anyhow::Result<bool> {
        let loaded = self.loaded.get(table);
        let is_untouched = match loaded {
            Some((old, listing)) => old.is_empty() || *listing == list(table).await?,
            None => false,
        };
        let was_changed = loaded.is_some() && !is_untouched;
        let start = match loaded {
            Some((old, _)) if is_untouched && *old == chains => return Ok(false),
            // The kernel drops every packet that waits for a policy engine when any chain leaves a hook.
            Some((old, _)) if is_untouched && differ_only_in_rules(old, &chains) => empty(table, old),
            _ => recreate(table, &chains),
        };
        commit(start.into_iter().chain(fill(table, &chains))).with_context(|| {
            format!("the kernel refuses the nftables table {table}: it needs nftables with NAT and fib")
        })?;
        self.loaded.insert(table, (chains, list(table).await?));
        Ok(was_changed)
    }
}
