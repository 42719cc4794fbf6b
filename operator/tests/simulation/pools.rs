//! Calico's pools and blocks, and what must hold while pods move from one pool to another.

use std::net::IpAddr;

use ipnet::IpNet;
use podnet::addons::calico::sources as calico;
use podnet::model::{Node, PoolWrite};
use podnet::names::POOL_LABEL;
use podnet_crds::{AddonType, cidr};
use serde_json::json;

use crate::unmanaged::read;
use crate::world::World;

fn selects(selector: &str, node: &Node) -> bool {
    let label = node.labels.get(POOL_LABEL).map(|value| format!("'{value}'"));
    match Vec::from_iter(selector.split_whitespace())[..] {
        [] | ["all()"] => true,
        ["!all()"] => false,
        [POOL_LABEL, "==", value] => label.as_deref() == Some(value),
        [POOL_LABEL, "!=", value] => label.as_deref() != Some(value),
        _ => panic!("an unknown selector: {selector}"),
    }
}

impl World {
    /// The range and the block size of the pool that a pod on `node` gets its address from.
    pub fn pool_for(&self, node: &str, pins: &[String]) -> Option<(IpNet, u8)> {
        let node = self.api.nodes.get(node)?;
        let mut pools = self.api.pools.iter().filter_map(|(_, pool)| pool.as_ref()).filter(|pool| !pool.disabled);
        let found = pools.find(|pool| match pins {
            [] => selects(&pool.selector, node),
            pins => pins.contains(&pool.cidr.to_string()),
        });
        found.map(|pool| (pool.cidr, pool.block_size))
    }

    /// The addresses that pods and tunnels hold.
    fn held(&self) -> impl Iterator<Item = IpAddr> {
        let of_pods = self.hosts.values().flat_map(|host| host.sandboxes.values()).flat_map(|it| &it.addresses);
        of_pods.copied().chain(self.hosts.values().filter_map(|host| host.unmanaged.address))
    }

    /// Writes how many of a block's addresses are held, with `more` that are about to be.
    pub fn record_block(&mut self, index: usize, more: usize) {
        let Some(install) = self.unmanaged.as_ref().filter(|it| it.kind == AddonType::Calico) else { return };
        let (block, owner, _) = &install.blocks[index];
        let (used, name) = (self.held().filter(|address| block.contains(address)).count() + more, block.to_string());
        if self.api.blocks.get(&name).and_then(Option::as_ref).is_none_or(|it| it.used as usize != used) {
            let spec = json!({"cidr": block, "affinity": format!("host:{owner}"), "allocations": vec![0; used]});
            self.api.blocks.put(&name, read::<calico::IpamBlock>(spec));
        }
    }

    /// Frees the addresses of what has gone, and checks that no node is left without a pool.
    pub fn record_blocks(&mut self) {
        let Some(install) = self.unmanaged.as_ref().filter(|it| it.is_applied) else { return };
        (0..install.blocks.len()).for_each(|index| self.record_block(index, 0));
        for (name, _) in self.api.nodes.iter() {
            assert!(self.pool_for(name, &[]).is_some(), "no pool selects {name}");
        }
    }

    pub fn admits_pool(&self, write: &PoolWrite) -> bool {
        let pools = &self.api.pools;
        match write {
            PoolWrite::Create { name, cidr, .. } => {
                pools.get(name).is_none() && !pools.iter().flat_map(|it| it.1).any(|it| cidr::overlaps(it.cidr, *cidr))
            }
            PoolWrite::Edit { name, version, .. } => pools.version(name) == Some(*version),
            PoolWrite::Remove { pool, range, blocks, .. } => {
                let inside =
                    self.api.blocks.find(|it| it.iter().zip(range).any(|(it, range)| range.contains(&it.cidr)));
                inside.into_iter().all(|name| blocks.contains(&(name.clone(), self.api.blocks.version(&name).unwrap())))
                    && pool.as_ref().is_none_or(|(name, version)| pools.version(name) == Some(*version))
            }
        }
    }

    pub fn write_pool(&mut self, write: PoolWrite) {
        self.log(format_args!("{write:?}"));
        let is_unnoticed = matches!(&write, PoolWrite::Edit { spec, .. } if spec["disabled"].is_null());
        let now = self.now();
        match write {
            PoolWrite::Create { name, spec, .. } => {
                (spec["disabled"] == true).then(|| self.count("nudge"));
                self.api.pools.put(&name, read::<calico::Pool>(spec));
                self.api.pools.edit(&name, |pool| pool.as_mut().unwrap().created = now);
            }
            PoolWrite::Edit { name, spec, .. } => self.api.pools.edit(&name, |pool| {
                let (mut merged, created) = pool.take().map(|it| (it.spec, it.created)).unwrap();
                merged.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
                *pool = read::<calico::Pool>(merged);
                pool.as_mut().unwrap().created = created;
            }),
            PoolWrite::Remove { pool, blocks, .. } => {
                for (name, _) in blocks {
                    self.api.blocks.delete(&name);
                    self.unmanaged.as_mut().unwrap().blocks.retain(|(block, ..)| block.to_string() != name);
                }
                if let Some((name, _)) = pool {
                    let range = self.api.pools.get(&name).unwrap().as_ref().unwrap().cidr;
                    let held = self.held().find(|address| range.contains(address));
                    assert_eq!(held, None, "the pool {range} is removed while in use");
                    self.api.pools.delete(&name);
                }
            }
        }
        self.unmanaged.as_mut().unwrap().pool_events += u32::from(!is_unnoticed);
    }

    /// Whether nothing is left of a move between pools.
    pub fn has_only_wanted_pool(&self) -> bool {
        let wanted = self.user.network().cidrs;
        let is_wanted = |range: IpNet, selector: &str| wanted == [range] && !selector.contains(POOL_LABEL);
        !self.unmanaged.as_ref().is_some_and(|it| it.is_applied)
            || self.api.pools.iter().flat_map(|it| it.1).all(|pool| is_wanted(pool.cidr, &pool.selector))
                && self.api.blocks.iter().flat_map(|it| it.1).all(|block| wanted[0].contains(&block.cidr))
                && self.api.nodes.iter().all(|(_, node)| !node.labels.contains_key(POOL_LABEL))
    }
}
