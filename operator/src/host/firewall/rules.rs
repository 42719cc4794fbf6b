//! nftables rules as typed values, and the kernel's expressions for them. No I/O, and no text that could become a rule.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::{
    Bitwise, Cmp, DataAttribute, Expressions, Immediate, InetHookNumber, Lookup, Meta, MetaKey, Operator, Payload,
    Register, Verdict, VerdictAttribute,
};
use podnet_crds::cidr::Family;
use rtnetlink::packet_core::DefaultNla;

/// IP protocol numbers.
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SCTP: u8 = 132;

// Values of the kernel's interface that the crate has no names for.
pub const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
const FULLY_RANDOM: u32 = 0x10;
const ROUTE_TYPE_LOCAL: u32 = 2;
const NO_SUCH_ROUTE: u32 = 0;
const INVALID_CONNECTION: u32 = 1;
const NEW_CONNECTION: u32 = 8;
const CONFIRMED: u32 = 1 << 3;
const LABELS: u32 = 13;
const SOURCE_TRANSLATED: u32 = 1 << 4;
const DESTINATION_TRANSLATED: u32 = 1 << 5;
/// The label 100, in the byte order of kube-network-policies.
const ALLOWED: [u8; 16] = (1_u128 << 100).to_be_bytes();
pub const DROP: u32 = 0;
pub const ACCEPT: u32 = 1;

/// A base chain whose policy accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub name: &'static str,
    /// `nat`, `filter` or `route`.
    pub kind: &'static str,
    pub hook: InetHookNumber,
    pub priority: i32,
    pub rules: Vec<Rule>,
}

/// What to do with the packets of one family that pass every test.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub family: Family,
    pub tests: Vec<Test>,
    pub effects: Vec<Effect>,
}

/// Addresses of one family, which the kernel looks up at the same cost however many there are.
#[derive(Clone, Debug, PartialEq)]
pub struct AddressSet {
    pub name: &'static str,
    pub addresses: Vec<IpAddr>,
}

/// A fact about a packet.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    From(IpNet),
    FromOneOf(AddressSet),
    To(IpNet),
    ToOneOf(AddressSet),
    /// The source is one of the host's own addresses.
    FromHost,
    ToHost,
    /// No route leads to the destination, or it is the host's own.
    Unrouted,
    LeavesBy(&'static str),
    ArrivesBy(&'static str),
    /// It arrives by a link whose name begins so.
    ArrivesByAny(&'static str),
    /// No route to its source leads by the link that it arrives by.
    HasNoWayBack,
    /// It is of a connection that has had no answer yet.
    IsNew,
    /// It is the first of its connection to pass the host.
    IsFirst,
    /// It fits no connection, and can begin none.
    IsInvalid,
    /// Its connection has the label with which kube-network-policies allows one.
    IsAllowed,
    /// Its connection's source is translated.
    IsTranslated,
    /// Its connection's destination is.
    IsRedirected,
    /// Its connection's answers are addressed to this range.
    AnsweredTo(IpNet),
    /// The bits of the first number have the second as their value.
    Mark(u32, u32),
    Protocol(u8),
    /// After a test of the protocol.
    Port(u16),
    /// A VXLAN packet has this network identifier. After a test of the port.
    Vni(u32),
    /// A TCP segment that opens a connection. After a test of the protocol.
    Opens,
    Not(Box<Test>),
}

/// What is done to a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Accept,
    Drop,
    /// Hands it to the program that reads this queue. With none, it passes.
    Queue(u16),
    /// Gives its connection the label of [`Test::IsAllowed`].
    Allow,
    /// iptables expects each rule of its chains to have a counter.
    Count,
    ResetConnection,
    FlipMark(u32),
    SetMark(u32),
    Masquerade,
    SetSource(IpAddr),
    /// Translates the source to itself, which keeps any later rule from translating it.
    KeepSource,
    SetDestination(SocketAddr),
}

/// The opposite test.
pub fn not(test: Test) -> Test {
    Test::Not(Box::new(test))
}

/// The fewest ranges that cover those of one family.
pub fn of_family(ranges: &[IpNet], family: Family) -> Vec<IpNet> {
    IpNet::aggregate(&ranges.iter().copied().filter(|range| Family::of_range(*range) == family).collect())
}

/// The first address of each family, IPv4 first.
pub fn first_of_each_family(addresses: impl Iterator<Item = IpAddr> + Clone) -> Vec<IpAddr> {
    let first = |family| addresses.clone().find(|address| Family::of(*address) == family);
    [Family::V4, Family::V6].into_iter().filter_map(first).collect()
}

/// An address in network order.
pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn value(bytes: impl Into<Vec<u8>>) -> DataAttribute {
    DataAttribute::Value(bytes.into())
}

fn other(name: &str, attributes: &[(u16, u32)]) -> Expressions {
    let attributes = attributes.iter().map(|(kind, number)| DefaultNla::new(*kind, number.to_be_bytes().into()));
    Expressions::Other { expression_type: name.into(), attributes: attributes.collect() }
}

fn meta(key: MetaKey) -> Expressions {
    Expressions::Meta(vec![Meta::Key(key), Meta::DestinationRegister(Register::Reg1)])
}

fn payload(base: u32, offset: u32, length: u32) -> Expressions {
    let register = Payload::DestinationRegister(Register::Reg1);
    Expressions::Payload(vec![register, Payload::Base(base), Payload::Offset(offset), Payload::Len(length)])
}

fn address(family: Family, is_source: bool) -> Expressions {
    let (source, length) = if family == Family::V4 { (12, 4) } else { (8, 16) };
    payload(NETWORK_HEADER, if is_source { source } else { source + length }, length)
}

fn bitwise(mask: Vec<u8>, xor: Option<Vec<u8>>) -> Expressions {
    Expressions::Bitwise(vec![
        Bitwise::SourceRegister(Register::Reg1),
        Bitwise::DestinationRegister(Register::Reg1),
        Bitwise::Length(mask.len() as u32),
        Bitwise::Xor(value(xor.unwrap_or(vec![0; mask.len()]))),
        Bitwise::Mask(value(mask)),
    ])
}

fn compare(is_equal: bool, bytes: impl Into<Vec<u8>>) -> Expressions {
    let operator = Cmp::Op(if is_equal { Operator::Equal } else { Operator::NotEqual });
    Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), operator, Cmp::Data(value(bytes))])
}

fn immediate(register: Register, data: DataAttribute) -> Expressions {
    Expressions::Immediate(vec![Immediate::DestinationRegister(register), Immediate::Data(data)])
}

/// Reads one key of the packet's connection: 0 is its state, 2 its status, and 20 and 22 the destination of a direction.
fn connection(key: u32, direction: Option<u8>) -> Expressions {
    let numbers =
        [(1, 1), (2, key)].map(|(kind, number): (u16, u32)| DefaultNla::new(kind, number.to_be_bytes().into()));
    let attributes = numbers.into_iter().chain(direction.map(|direction| DefaultNla::new(3, vec![direction])));
    Expressions::Other { expression_type: "ct".into(), attributes: attributes.collect() }
}

/// Looks an address up in the routes, for its type or else its interface.
fn fib(is_source: bool, for_type: bool) -> Expressions {
    let (register, result, flags) = (1, 2, 3);
    other("fib", &[(register, 1), (result, if for_type { 3 } else { 1 }), (flags, if is_source { 1 } else { 2 })])
}

/// Looks the source up in the routes of the link that the packet arrives by.
fn reverse_path() -> Expressions {
    let (register, result, flags, source, arriving_link) = (1, 2, 3, 1, 8);
    other("fib", &[(register, 1), (result, 1), (flags, source | arriving_link)])
}

/// Translates to the address in the first register, and for a destination to the port in the second.
fn nat(family: Family, is_source: bool, options: u32) -> Expressions {
    let (kind, of_family, address_register, port_register, flags) = (1, 2, 3, 5, 7);
    let mut attributes = vec![(kind, u32::from(!is_source)), (of_family, number(family).into()), (address_register, 1)];
    if !is_source {
        attributes.push((port_register, 2));
    }
    if options != 0 {
        attributes.push((flags, options));
    }
    other("nat", &attributes)
}

fn number(family: Family) -> u8 {
    if family == Family::V4 { 2 } else { 10 }
}

impl Test {
    /// The set that it looks in, if any.
    pub fn set(&self) -> Option<&AddressSet> {
        match self {
            Self::FromOneOf(set) | Self::ToOneOf(set) => Some(set),
            Self::Not(test) => test.set(),
            _ => None,
        }
    }

    fn expressions(&self, family: Family, holds: bool) -> Vec<Expressions> {
        let within = |range: &IpNet, address| {
            let mask = (range.prefix_len() < range.max_prefix_len()).then(|| bitwise(octets(range.netmask()), None));
            [Some(address), mask].into_iter().flatten().collect()
        };
        let padded = |name: &str| name.bytes().chain([0; 16]).take(16).collect();
        let (mut load, wanted): (Vec<Expressions>, Vec<u8>) = match self {
            Self::Not(test) => return test.expressions(family, !holds),
            Self::FromOneOf(set) | Self::ToOneOf(set) => {
                let (source, inverted) = (Lookup::SourceRegister(Register::Reg1), Lookup::Flags(u32::from(!holds)));
                return vec![
                    address(family, matches!(self, Self::FromOneOf(_))),
                    Expressions::Lookup(vec![Lookup::Set(set.name.into()), source, inverted]),
                ];
            }
            Self::From(range) => (within(range, address(family, true)), octets(range.network())),
            Self::To(range) => (within(range, address(family, false)), octets(range.network())),
            Self::IsNew => (vec![connection(0, None)], NEW_CONNECTION.to_ne_bytes().into()),
            Self::IsInvalid => (vec![connection(0, None)], INVALID_CONNECTION.to_ne_bytes().into()),
            Self::IsFirst => (vec![connection(2, None), bitwise(CONFIRMED.to_ne_bytes().into(), None)], vec![0; 4]),
            Self::IsAllowed => (vec![connection(LABELS, None), bitwise(ALLOWED.into(), None)], ALLOWED.into()),
            Self::IsTranslated | Self::IsRedirected => {
                let bit =
                    if *self == Self::IsTranslated { SOURCE_TRANSLATED } else { DESTINATION_TRANSLATED }.to_ne_bytes();
                (vec![connection(2, None), bitwise(bit.into(), None)], bit.into())
            }
            Self::AnsweredTo(range) => {
                let (destination, reply) = (if family == Family::V4 { 20 } else { 22 }, 1);
                (within(range, connection(destination, Some(reply))), octets(range.network()))
            }
            Self::FromHost => (vec![fib(true, true)], ROUTE_TYPE_LOCAL.to_ne_bytes().into()),
            Self::ToHost => (vec![fib(false, true)], ROUTE_TYPE_LOCAL.to_ne_bytes().into()),
            Self::Unrouted => (vec![fib(false, false)], NO_SUCH_ROUTE.to_ne_bytes().into()),
            Self::LeavesBy(name) => (vec![meta(MetaKey::Oifname)], padded(name)),
            Self::ArrivesBy(name) => (vec![meta(MetaKey::Iifname)], padded(name)),
            Self::ArrivesByAny(start) => (vec![meta(MetaKey::Iifname)], start.as_bytes().into()),
            Self::HasNoWayBack => (vec![reverse_path()], NO_SUCH_ROUTE.to_ne_bytes().into()),
            Self::Vni(vni) => (vec![payload(TRANSPORT_HEADER, 8 + 4, 3)], vni.to_be_bytes()[1..].into()),
            Self::Mark(mask, bits) => {
                (vec![meta(MetaKey::Mark), bitwise(mask.to_ne_bytes().into(), None)], bits.to_ne_bytes().into())
            }
            Self::Protocol(protocol) => (vec![meta(MetaKey::L4Proto)], vec![*protocol]),
            Self::Port(port) => (vec![payload(TRANSPORT_HEADER, 2, 2)], port.to_be_bytes().into()),
            Self::Opens => {
                let (syn, ack) = (0x02, 0x10);
                (vec![payload(TRANSPORT_HEADER, 13, 1), bitwise(vec![syn | ack], None)], vec![syn])
            }
        };
        load.push(compare(holds, wanted));
        load
    }
}

impl Effect {
    fn expressions(self, family: Family) -> Vec<Expressions> {
        match self {
            Self::Accept | Self::Drop => {
                let code = Verdict::Other(if self == Self::Accept { ACCEPT } else { DROP });
                vec![immediate(Register::Verdict, DataAttribute::Verdict(vec![VerdictAttribute::Code(code)]))]
            }
            Self::Queue(number) => {
                let (queue, flags, bypass) = (1, 3, 1);
                let attributes =
                    [(queue, number), (flags, bypass)].map(|(kind, it)| DefaultNla::new(kind, it.to_be_bytes().into()));
                vec![Expressions::Other { expression_type: "queue".into(), attributes: attributes.into() }]
            }
            Self::Allow => {
                let (key, source_register) = (2, 4);
                vec![immediate(Register::Reg1, value(ALLOWED)), other("ct", &[(key, LABELS), (source_register, 1)])]
            }
            Self::Count => vec![other("counter", &[])],
            Self::ResetConnection => vec![other("reject", &[(1, 1)])],
            Self::FlipMark(bits) | Self::SetMark(bits) => vec![
                meta(MetaKey::Mark),
                bitwise(
                    (if self == Self::SetMark(bits) { !bits } else { !0 }).to_ne_bytes().into(),
                    Some(bits.to_ne_bytes().into()),
                ),
                Expressions::Meta(vec![Meta::Key(MetaKey::Mark), Meta::SourceRegister(Register::Reg1)]),
            ],
            Self::Masquerade => vec![other("masq", &[(1, FULLY_RANDOM)])],
            Self::SetSource(source) => {
                vec![immediate(Register::Reg1, value(octets(source))), nat(family, true, FULLY_RANDOM)]
            }
            Self::KeepSource => vec![address(family, true), nat(family, true, 0)],
            Self::SetDestination(socket) => vec![
                immediate(Register::Reg1, value(octets(socket.ip()))),
                immediate(Register::Reg2, value(socket.port().to_be_bytes())),
                nat(family, false, 0),
            ],
        }
    }
}

impl Rule {
    pub fn new(family: Family, tests: impl Into<Vec<Test>>, effects: impl Into<Vec<Effect>>) -> Self {
        Self { family, tests: tests.into(), effects: effects.into() }
    }

    /// What the kernel runs. In a table for both families, that begins with a test of the family.
    pub fn expressions(&self, in_dual_table: bool) -> Vec<Expressions> {
        let mut expressions = Vec::new();
        if in_dual_table {
            expressions.extend([meta(MetaKey::Nfproto), compare(true, [number(self.family)])]);
        }
        for test in &self.tests {
            expressions.extend(test.expressions(self.family, true));
        }
        for effect in &self.effects {
            expressions.extend(effect.expressions(self.family));
        }
        expressions
    }
}
