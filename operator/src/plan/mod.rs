//! What a spec would change, and the findings about that. Each finding names an object and the fix. No I/O.

mod backends;
mod capacity;
mod change;
mod comeback;
mod components;
mod dependents;
mod examine;
mod families;
mod kubeadm;
mod neighbours;
mod pods;
mod policies;
mod proposal;
mod ranges;
mod records;
mod restarts;
mod rights;
mod sides;
mod standing;
mod unmanaged_addons;
mod verdict;
mod waves;

pub use {
    capacity::*,
    change::*,
    comeback::{comeback_risks, is_alone, single_replica},
    components::{MANAGER, controller_manager},
    dependents::{Dependents, unreadable},
    examine::*,
    families::services_in_removed_family,
    kubeadm::KubeadmEdit,
    neighbours::unmovable,
    pods::{held, left_to_finish},
    policies::{changes_meaning, enforcement},
    proposal::*,
    ranges::{clashes, occupants, unused_pod_cidrs},
    records::*,
    restarts::*,
    rights::{not_permitted, review_rights},
    sides::has_one_open_node,
    standing::standing_findings,
    unmanaged_addons::confinement,
    verdict::*,
    waves::Waves,
};
