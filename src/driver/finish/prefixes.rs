//! Gives an interface its IPv6 prefixes, and never one too many.
//!
//! `AssignIpv6Addresses` has no client token. Asked for "one more prefix", it would add another on
//! each repeat, and a look-up cannot prevent that, since it may not show the last one yet. So the
//! driver names the prefix. Every driver derives the same candidates from the interface's id, and EC2
//! refuses a prefix that is in use: a repeat can be refused, but cannot add a second.
//!
//! After a refusal the driver reads the subnet's interfaces. It moves to the next candidate only if
//! another interface has this one, or if no holder has appeared for four fifths of the visibility
//! window. Prefixes are not drawn from a subnet's CIDR reservations.

use std::net::Ipv6Addr;

use ipnet::Ipv6Net;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::WantedPrefixes;
use crate::{
    Error, Reason,
    driver::{Driver, once::launch::Create},
    ec2::{Inspector, Interface, says_prefix_is_taken},
    v1::ErrorCode,
};

/// The only length that EC2 assigns.
const PREFIX_LENGTH: u8 = 80;
/// A subnet has 65,536 prefixes or more, so this many in a row are taken only if it is nearly full.
const MAX_TAKEN: usize = 16;

impl Driver {
    pub(super) async fn assign_prefixes(
        &self,
        call: &Create<'_>,
        interface: &mut Interface,
        wanted: &WantedPrefixes,
    ) -> Result<(), Error> {
        if interface.ipv6_prefixes.len() >= wanted.count {
            return Ok(());
        }
        let subnet = interface.subnet.clone();
        let subnet_error = |reason, problem: &str| {
            Error::new(reason, format!("the subnet {subnet} {problem}"))
                .with_field(format!("spec.network_interfaces[{}].subnet", wanted.index))
                .with_metadata("resource", &subnet)
        };
        let ec2 = Inspector { ec2: &call.scope.ec2, deadline: call.deadline };
        let block = ec2.subnet(&subnet).await?.ipv6_block.filter(|it| it.prefix_len() <= 64);
        let block =
            block.ok_or_else(|| subnet_error(Reason::SubnetUnusable, "has no IPv6 block"))?;

        for n in 0..wanted.count + MAX_TAKEN {
            let prefix = candidate(block, &interface.id, n);
            if !interface.ipv6_prefixes.contains(&prefix) {
                self.try_prefix(call, interface, prefix).await.map_err(|error| {
                    match error.code() {
                        ErrorCode::InvalidParameter => error.with_field(wanted.field()),
                        _ => error,
                    }
                })?;
            }
            if interface.ipv6_prefixes.len() >= wanted.count {
                return Ok(());
            }
        }
        Err(subnet_error(Reason::SubnetFull, "has too few free IPv6 prefixes"))
    }

    /// Succeeds once `interface` is known to have `prefix`, or something else is known to have it.
    async fn try_prefix(
        &self,
        call: &Create<'_>,
        interface: &mut Interface,
        prefix: Ipv6Net,
    ) -> Result<(), Error> {
        let ec2 = &call.scope.ec2;
        let refusal = match ec2.assign_ipv6_prefix(&interface.id, prefix, call.deadline).await {
            Ok(()) => {
                interface.ipv6_prefixes.push(prefix);
                return Ok(());
            }
            Err(error)
                if matches!(error.code(), ErrorCode::Transient | ErrorCode::Unauthorized) =>
            {
                return Err(error);
            }
            Err(refusal) => refusal,
        };

        // The refusal does not say who has the prefix. It may be this very interface, by an earlier
        // send, and then moving on to the next candidate would add one too many.
        let asked = Instant::now();
        let shown = ec2.prefix_use(&interface.subnet, &interface.id, prefix, call.deadline).await?;
        for own in shown.own {
            if !interface.ipv6_prefixes.contains(&own) {
                interface.ipv6_prefixes.push(own);
            }
        }
        if shown.taken || interface.ipv6_prefixes.contains(&prefix) {
            return Ok(());
        }
        let not_shown =
            || Error::new(Reason::VmNotVisible, "EC2 does not show the new VM's IPv6 prefix yet");
        if !says_prefix_is_taken(&refusal) {
            // After a send with no answer, even "too many addresses" may be that send's doing.
            return Err(if refusal.outcome_unknown() { not_shown() } else { refusal });
        }

        // EC2 says that the prefix is taken, but shows no interface with it. If this interface has it,
        // that will show in time. If another account's has it, in a shared subnet, it never will.
        let first_refused = self.refused_prefixes.see((interface.id.clone(), prefix), asked);
        if asked >= first_refused + self.window.time_to_show() {
            return Ok(());
        }
        Err(not_shown())
    }
}

/// The `n`th prefix to try. testdata/formats/README.md fixes this derivation, since two releases
/// that disagreed could give one interface a prefix each.
fn candidate(block: Ipv6Net, interface: &str, n: usize) -> Ipv6Net {
    let digest = Sha256::digest(format!("{interface}/{n}"));
    let random = digest[..8].iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
    // The first and the last are left out: they hold the addresses that AWS reserves.
    let index = 1 + random % ((1 << (PREFIX_LENGTH - block.prefix_len())) - 2);
    let address = block.network().to_bits() | index << (128 - PREFIX_LENGTH);
    Ipv6Net::new_assert(Ipv6Addr::from_bits(address), PREFIX_LENGTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Worked out apart from the driver, from testdata/formats/README.md.
    #[test]
    fn the_candidates_are_a_stored_format() {
        for (block, n, expected) in [
            ("2001:db8:0:1::/64", 0, "2001:db8:0:1:9f5c::/80"),
            ("2001:db8:0:1::/64", 1, "2001:db8:0:1:6473::/80"),
            ("2001:db8:0:100::/56", 0, "2001:db8:0:1f4:adda::/80"),
        ] {
            let prefix = candidate(block.parse().unwrap(), "eni-0123456789abcdef0", n);
            assert_eq!(prefix.to_string(), expected);
        }
    }
}
