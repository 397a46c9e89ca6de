//! Which IPv6 prefixes of a region's subnets are in use. EC2 delegates a /64 in blocks of /80.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv6Addr,
};

use crate::testkit::mock::Subnet;

#[derive(Default)]
pub(crate) struct Prefixes {
    by_subnet: BTreeMap<String, BTreeSet<String>>,
    /// The block that was given out last. Going on from it keeps a freed one from coming back soon.
    last_block: u16,
}

/// The addresses come from the range that is set aside for documentation.
pub(crate) fn address(subnet: &Subnet, [a, b, c, d]: [u16; 4]) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, subnet.network.into(), a, b, c, d)
}

fn prefix(subnet: &Subnet, block: u16) -> String {
    format!("{}/80", address(subnet, [block, 0, 0, 0]))
}

/// `text` as EC2 writes it, if it is one of the subnet's blocks. Block 0 holds single addresses.
pub(crate) fn parse(subnet: &Subnet, text: &str) -> Option<String> {
    let given: Ipv6Addr = text.strip_suffix("/80")?.parse().ok()?;
    let block = given.segments()[4];
    (block != 0 && given == address(subnet, [block, 0, 0, 0])).then(|| prefix(subnet, block))
}

impl Prefixes {
    pub fn free(&self, subnet: &Subnet) -> usize {
        let in_use = self.by_subnet.get(&subnet.id).map_or(0, BTreeSet::len);
        usize::from(subnet.ipv6_prefixes).saturating_sub(in_use)
    }

    pub fn in_use(&self, subnet: &Subnet, prefix: &str) -> bool {
        self.by_subnet.get(&subnet.id).is_some_and(|it| it.contains(prefix))
    }

    /// Says whether the prefix was free.
    pub fn take(&mut self, subnet: &Subnet, prefix: &str) -> bool {
        self.by_subnet.entry(subnet.id.clone()).or_default().insert(prefix.to_owned())
    }

    /// Takes `count` prefixes, or as many as are [free](Self::free).
    pub fn take_any(&mut self, subnet: &Subnet, count: usize) -> Vec<String> {
        let count = count.min(self.free(subnet));
        let mut taken = Vec::new();
        while taken.len() < count {
            self.last_block = self.last_block.checked_add(1).unwrap_or(1);
            let prefix = prefix(subnet, self.last_block);
            if self.take(subnet, &prefix) {
                taken.push(prefix);
            }
        }
        taken
    }

    pub fn release(&mut self, subnet_id: &str, prefixes: &[String]) {
        if let Some(in_use) = self.by_subnet.get_mut(subnet_id) {
            for prefix in prefixes {
                in_use.remove(prefix);
            }
        }
    }
}
