//! ListVms.

mod page_token;

use std::sync::Arc;

use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::{Driver, list::page_token::PageToken, origin};
use crate::{
    Error, Reason,
    ec2::{Ec2, Instance, MAX_PAGE, Query},
    v1::{self, ListVmsRequest, ListVmsResponse, VmState},
};

/// Leaves space for the page token within gRPC's default limit of 4 MiB.
const MAX_PAGE_BYTES: usize = 3 << 20;
/// EC2 can answer with empty pages. An empty page of ours is legal too, but surprises people.
const MAX_READS_PER_CALL: usize = 10;
/// A listing that exceeds either of these limits fails, since EC2's pages seem to have no end.
const MAX_EMPTY_PAGES_IN_A_ROW: u32 = 1_000;
const MAX_ASKED_FOR: u32 = 1_000_000;

impl Driver {
    pub async fn list(
        &self,
        request: ListVmsRequest,
        deadline: Instant,
    ) -> Result<ListVmsResponse, Error> {
        let ListVmsRequest { scope, include_terminated, page_size, page_token } = request;
        let scope = self.enter(scope)?;
        let (region, cluster, tags) =
            (scope.region.clone(), scope.cluster.clone(), scope.tags.clone());
        let mut listing = v1::Scope { region, cluster, tags, credentials: None }.encode_to_vec();
        listing.push(include_terminated.into());
        let mut token = match page_token.as_str() {
            "" => PageToken::default(),
            text => PageToken::open(text, &listing)?,
        };
        let limits = [Some(page_size), token.most_that_fit].into_iter().flatten();
        let size = limits.filter(|&it| it > 0).fold(MAX_PAGE, |size, it| size.min(it as usize));

        let query = Query::tagged(&scope.cluster_tag).with_tags(&scope.tags);
        let query = if include_terminated { query } else { query.not_terminated() };
        let wanted = |it: &Instance| {
            scope.contains(it) && (include_terminated || it.vm.state() != VmState::Terminated)
        };
        // Large replies are read a few at a time. The permit comes first, so that no request times out
        // while its reply waits to be read.
        let _permit = timeout_at(deadline, scope.ec2.listings.acquire()).await.map_err(|_| {
            let problem = "the identity's other listings took until this call's deadline";
            Error::new(Reason::Overloaded, problem)
        })?;
        let mut found = Vec::new();
        for _ in 0..MAX_READS_PER_CALL {
            found = read_more(&scope.ec2, &query, size, &mut token, deadline).await?;
            found.retain(wanted);
            if !found.is_empty() || token.is_at_the_end() {
                break;
            }
        }

        let mut bytes = 0;
        let fitting = found.iter().take(size).take_while(|instance| {
            let is_first = bytes == 0;
            bytes += instance.vm.encoded_len();
            is_first || bytes <= MAX_PAGE_BYTES
        });
        let fitting = fitting.count();
        if bytes > MAX_PAGE_BYTES {
            token.most_that_fit = Some(fitting as u32);
        }
        token.left_over.extend(found.drain(fitting..).map(|instance| instance.vm.instance_id));
        found.iter().for_each(|instance| self.name_later(&scope, instance));
        let vms = found.into_iter().map(origin::into_vm).collect();
        Ok(ListVmsResponse { vms, next_page_token: token.seal(&listing) })
    }
}

/// Reads about `size` more VMs: those left over from EC2's last page, or else its next page.
async fn read_more(
    ec2: &Arc<Ec2>,
    query: &Query,
    size: usize,
    token: &mut PageToken,
    deadline: Instant,
) -> Result<Vec<Instance>, Error> {
    if !token.left_over.is_empty() {
        let ids: Vec<_> = token.left_over.drain(..size.min(token.left_over.len())).collect();
        return ec2.by_ids(&ids, deadline).await;
    }
    if token.empty_pages >= MAX_EMPTY_PAGES_IN_A_ROW || token.asked_for >= MAX_ASKED_FOR {
        let problem = "the reply to DescribeInstances held pages without end";
        return Err(Error::new(Reason::UnreadableReply, problem));
    }
    let page = ec2.page(query, size, token.next.as_deref(), deadline).await?;
    token.next = page.next;
    token.asked_for += size as u32;
    token.empty_pages = if page.instances.is_empty() { token.empty_pages + 1 } else { 0 };
    Ok(page.instances)
}
