//! Look-ups of instances: by id, by name, and by the page.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use aws_sdk_ec2::operation::describe_instances::DescribeInstancesOutput;
use tokio::time::Instant;

use super::{
    Ec2,
    batch::{self, Batched},
    pages::Pages,
    query::Query,
};
use crate::{
    Error, classify,
    ec2::{
        action::Action,
        instance::{Instance, unreadable},
        pace::{Meter, Priority},
        session::Due,
    },
};

const ACTION: Action = Action::DescribeInstances;
const MIN_PAGE: usize = 5;
pub(crate) const MAX_PAGE: usize = 1000;
const MAX_PAGES: usize = 1000;
const MAX_FILTER_VALUES: usize = 200;

pub(crate) struct Page {
    pub instances: Vec<Instance>,
    pub next: Option<String>,
}

impl Ec2 {
    /// The instance with this id, if EC2 shows one.
    pub async fn by_id(
        self: &Arc<Self>,
        id: &str,
        deadline: Instant,
    ) -> Result<Option<Instance>, Error> {
        batch::ask::<ById>(self, id.to_owned(), deadline).await
    }

    /// Those of `ids` that EC2 shows.
    pub async fn by_ids(
        self: &Arc<Self>,
        ids: &[String],
        due: impl Into<Due>,
    ) -> Result<Vec<Instance>, Error> {
        let (due, mut found) = (due.into(), Vec::new());
        for ids in ids.chunks(ById::MAX_KEYS) {
            found.extend(self.describe_ids(ids, due).await?);
        }
        Ok(found)
    }

    /// Every instance that has the tag `key` and this name, in any state.
    pub async fn by_name(
        self: &Arc<Self>,
        key: &str,
        name: &str,
        deadline: Instant,
    ) -> Result<Vec<Instance>, Error> {
        batch::ask::<ByName>(self, (key.to_owned(), name.to_owned()), deadline).await
    }

    /// One of EC2's pages. It may be empty, or longer than `size`, and still not be the last.
    pub async fn page(
        &self,
        query: &Query,
        size: usize,
        token: Option<&str>,
        due: impl Into<Due>,
    ) -> Result<Page, Error> {
        let due = due.into();
        let mut size = size.clamp(MIN_PAGE, MAX_PAGE);
        let mut output = loop {
            let request = |client: &aws_sdk_ec2::Client| {
                client
                    .describe_instances()
                    .set_filters(query.filters())
                    .max_results(size as i32)
                    .set_next_token(token.map(str::to_owned))
                    .send()
            };
            match self.session.call(ACTION, due, request).await {
                Err(error) if classify::is_reply_too_large(&error) && size > MIN_PAGE => {
                    size = MIN_PAGE.max(size / 4);
                }
                answer => break answer?,
            }
        };
        let next = output.next_token.take().filter(|next| !next.is_empty());
        if next.is_some() && next.as_deref() == token {
            return Err(unreadable(ACTION, "the same page token again"));
        }
        Ok(Page { instances: self.instances(output)?, next })
    }

    /// Hands each instance that matches to `each`. A failure on any page fails the whole.
    pub async fn for_each(
        &self,
        query: &Query,
        due: Due,
        mut each: impl FnMut(Instance),
    ) -> Result<(), Error> {
        let mut pages = Pages::at_most(MAX_PAGES, ACTION);
        while pages.has_more()? {
            let page = self.page(query, MAX_PAGE, pages.token().as_deref(), due).await?;
            page.instances.into_iter().for_each(&mut each);
            pages.continue_at(page.next);
        }
        Ok(())
    }

    /// Asks by id first, which is fastest and still works during another zone's outage. One unknown
    /// id fails such a request, so the fallback is a filter, which leaves unknown ids out.
    async fn describe_ids(&self, ids: &[String], due: Due) -> Result<Vec<Instance>, Error> {
        let request = |client: &aws_sdk_ec2::Client| {
            client.describe_instances().set_instance_ids(Some(ids.to_vec())).send()
        };
        self.session.take_token(Meter::UnfilteredDescribes, Priority::default(), due).await?;
        let error = match self.session.call(ACTION, due, request).await {
            Ok(output) => return self.instances(output),
            Err(error) => error,
        };
        // A filter's results come in pages, so it also cures a reply that is too large.
        let needs_pages = classify::is_reply_too_large(&error) && ids.len() > 1;
        if !needs_pages
            && !error.cloud().is_some_and(|cloud| cloud.code.starts_with("InvalidInstanceID."))
        {
            return Err(error);
        }
        let mut found = Vec::new();
        if ids.len() > 1 {
            for ids in ids.chunks(MAX_FILTER_VALUES) {
                let query = Query::default().and("instance-id", ids);
                self.for_each(&query, due, |instance| found.push(instance)).await?;
            }
        }
        Ok(found)
    }

    fn instances(&self, output: DescribeInstancesOutput) -> Result<Vec<Instance>, Error> {
        // EC2 sends the set even when it is empty. Without it, "no VM" would be a guess.
        let reservations =
            output.reservations.ok_or_else(|| unreadable(ACTION, "no reservation set"))?;
        self.session
            .account_pacer
            .record_account(reservations.first().and_then(|reservation| reservation.owner_id()));
        let raw = reservations.into_iter().flat_map(|reservation| reservation.instances).flatten();
        raw.map(|raw| Instance::from_sdk(ACTION, raw)).collect()
    }
}

pub(super) struct ById;

impl Batched for ById {
    type Key = String;
    type Answer = Option<Instance>;
    const ACTION: Action = ACTION;
    const METER: Meter = Meter::UnfilteredDescribes;
    const MAX_KEYS: usize = 1000;

    fn queue(ec2: &Ec2) -> &batch::Queue<Self> {
        &ec2.by_id
    }

    async fn run(ec2: &Ec2, ids: &[String], deadline: Instant) -> Vec<Result<Self::Answer, Error>> {
        let found = match ec2.describe_ids(ids, deadline.into()).await {
            Ok(found) => found,
            Err(error) => return vec![Err(error); ids.len()],
        };
        let mut found: HashMap<_, _> =
            found.into_iter().map(|it| (it.id().to_owned(), it)).collect();
        ids.iter().map(|id| Ok(found.remove(id))).collect()
    }
}

pub(super) struct ByName;

impl Batched for ByName {
    /// The cluster's tag key, and the name.
    type Key = (String, String);
    type Answer = Vec<Instance>;
    const ACTION: Action = ACTION;
    const MAX_KEYS: usize = (MAX_FILTER_VALUES - 1) / 2;

    fn queue(ec2: &Ec2) -> &batch::Queue<Self> {
        &ec2.by_name
    }

    async fn run(
        ec2: &Ec2,
        keys: &[Self::Key],
        deadline: Instant,
    ) -> Vec<Result<Self::Answer, Error>> {
        // Each cluster takes one filter value, and each name two. The smaller chunk always fits,
        // even if every name is in a different cluster.
        let clusters = keys.chunk_by(|a, b| a.0 == b.0).count();
        let chunk_size = if clusters + 2 * keys.len() <= MAX_FILTER_VALUES {
            keys.len()
        } else {
            MAX_FILTER_VALUES / 3
        };
        let mut answers = Vec::with_capacity(keys.len());
        for keys in keys.chunks(chunk_size) {
            match describe_names(ec2, keys, deadline).await {
                Ok(found) => answers.extend(found.into_iter().map(Ok)),
                Err(error) => answers.extend(vec![Err(error); keys.len()]),
            }
        }
        answers
    }
}

async fn describe_names(
    ec2: &Ec2,
    keys: &[(String, String)],
    deadline: Instant,
) -> Result<Vec<Vec<Instance>>, Error> {
    let (clusters, names): (BTreeSet<_>, BTreeSet<_>) =
        keys.iter().map(|(key, name)| (key, name)).unzip();
    let query = Query::default().and("tag-key", clusters).and_named(names);

    let mut found = vec![Vec::<Instance>::new(); keys.len()];
    let assign_to_keys = |instance: Instance| {
        for ((key, name), found) in keys.iter().zip(&mut found) {
            // Pages can overlap, and a VM seen twice is no duplicate.
            if instance.vm.name == *name
                && instance.tag(key).is_some()
                && found.iter().all(|seen| seen.id() != instance.id())
            {
                found.push(instance.clone());
            }
        }
    };
    ec2.for_each(&query, deadline.into(), assign_to_keys).await?;
    Ok(found)
}
