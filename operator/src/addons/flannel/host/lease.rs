//! What flanneld says of itself in `subnet.env`. No I/O.

use ipnet::IpNet;
use podnet_crds::cidr;

/// A node's lease. What the file lacks is empty.
#[derive(Debug, PartialEq)]
pub struct Lease {
    pub ranges: Vec<IpNet>,
    pub subnets: Vec<IpNet>,
    pub mtu: Option<u32>,
}

impl Lease {
    /// Reads the file.
    pub fn read(text: &str) -> Self {
        let values = |keys: [&str; 2]| {
            let lines = text.lines().filter_map(|line| line.split_once('='));
            Vec::from_iter(lines.filter(|(key, _)| keys.contains(key)).flat_map(|(_, value)| cidr::split(value)))
        };
        Self {
            ranges: values(["FLANNEL_NETWORK", "FLANNEL_IPV6_NETWORK"]),
            subnets: values(["FLANNEL_SUBNET", "FLANNEL_IPV6_SUBNET"]),
            mtu: text.lines().find_map(|line| line.strip_prefix("FLANNEL_MTU=")?.parse().ok()),
        }
    }
}
