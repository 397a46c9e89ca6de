//! Checks a request's scope, and finds the EC2 client that acts for it.

use std::sync::Arc;

use super::{
    Driver, checks,
    scope::{Scope, tags},
};
use crate::{
    Error,
    ec2::{Ec2, credentials::Identity},
    v1,
};

impl Driver {
    /// The EC2 client that acts for `scope`, and its region.
    pub(crate) fn ec2(&self, scope: &v1::Scope) -> Result<(Arc<Ec2>, String), Error> {
        self.enter(Some(scope.clone())).map(|scope| (scope.ec2, scope.region))
    }

    /// Makes no cloud call.
    pub(super) fn enter(&self, scope: Option<v1::Scope>) -> Result<Scope, Error> {
        let v1::Scope { region, cluster, credentials, tags } = scope.unwrap_or_default();
        checks::cluster(&cluster)?;
        let region = match (region.is_empty(), self.default_region()) {
            (false, _) => region,
            (true, Some(own)) => own.to_owned(),
            (true, None) => {
                return Err(Error::invalid(
                    "scope.region",
                    "is required: the driver has no region of its own",
                ));
            }
        };
        checks::region(&region)?;
        checks::first(tags::scope_problems(&tags))?;
        let ec2 = self.clients.get(Identity::new(credentials)?, &region);
        Ok(Scope { ec2, region, cluster_tag: tags::cluster_key(&cluster), cluster, tags })
    }
}
