//! A pod's addresses.

use std::net::IpAddr;
use std::ops::Deref;

/// Most pods have one, which needs no allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Addresses(Held);

#[derive(Clone, Debug, Default, PartialEq)]
enum Held {
    #[default]
    None,
    One(IpAddr),
    Several(Box<[IpAddr]>),
}

impl From<&[IpAddr]> for Addresses {
    fn from(addresses: &[IpAddr]) -> Self {
        Self(match addresses {
            [] => Held::None,
            [one] => Held::One(*one),
            several => Held::Several(several.into()),
        })
    }
}

impl FromIterator<IpAddr> for Addresses {
    fn from_iter<I: IntoIterator<Item = IpAddr>>(addresses: I) -> Self {
        Vec::from_iter(addresses)[..].into()
    }
}

impl Deref for Addresses {
    type Target = [IpAddr];

    fn deref(&self) -> &[IpAddr] {
        match &self.0 {
            Held::None => &[],
            Held::One(one) => std::slice::from_ref(one),
            Held::Several(several) => several,
        }
    }
}

impl<'a> IntoIterator for &'a Addresses {
    type Item = &'a IpAddr;
    type IntoIter = std::slice::Iter<'a, IpAddr>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
