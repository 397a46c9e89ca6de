//! `ValidateVm`: finds everything that would stop a create, without launching anything.
//!
//! The driver's own checks come first. Then `facts` looks up what the spec refers to, `fit` compares
//! the answers, and `dry_run` asks EC2 about the rest.

mod dry_run;
mod facts;
mod fit;
mod report;

use tokio::time::Instant;

use super::{
    Driver, checks, finish::WantedPrefixes, once::last_create::CallerTimes, origin, scope::Scope,
};
use crate::{
    Error,
    ec2::Inspector,
    v1::{ValidateVmRequest, ValidateVmResponse, VmSpec},
};
use facts::Facts;
use report::Report;

impl Driver {
    /// Whatever is wrong, even with the scope or the credentials, is part of the answer.
    pub async fn validate(
        &self,
        request: ValidateVmRequest,
        deadline: Instant,
    ) -> Result<ValidateVmResponse, Error> {
        let ValidateVmRequest { scope, name, spec } = request;
        let mut report = Report::default();
        let scope = match self.enter(scope) {
            Ok(scope) => scope,
            Err(problem) => {
                report.problem(problem);
                report.skipped("spec", "the spec", "the scope is wrong");
                return Ok(report.finish(|problem| problem));
            }
        };
        for problem in checks::launch_problems(&scope, &name, spec.as_ref()) {
            report.problem(problem);
        }
        let Some(spec) = spec else { return Ok(report.finish(|problem| problem)) };

        let ec2 = Inspector { ec2: &scope.ec2, deadline };
        let facts = Box::pin(Facts::gather(ec2, &spec, &mut report)).await;
        fit::check(&spec, &facts, &mut report);
        self.check_name(&scope, &name, deadline, &mut report).await;
        Box::pin(dry_run::check(ec2, &scope, &name, &spec, &facts, &mut report)).await;
        note_what_needs_a_launch(&spec, &mut report);
        Ok(report.finish(|problem| self.grace.judge(&scope, &spec, problem)))
    }

    /// A create fails if a VM outside the scope has the name, or if two VMs have it.
    async fn check_name(&self, scope: &Scope, name: &str, deadline: Instant, report: &mut Report) {
        if checks::name(name).is_err() {
            return;
        }
        let entry = self.ledger.open(scope, name);
        let lookup =
            self.find_by_name(scope, name, &entry, &CallerTimes::default(), deadline).await;
        let check_owner = |live: Option<_>| live.iter().try_for_each(origin::check_not_foreign);
        match lookup.map(|mut lookup| lookup.take_live(scope).and_then(check_owner)) {
            Ok(Ok(())) => {}
            Ok(Err(taken)) => report.problem(taken.with_field("name")),
            Err(error) => report.unchecked("name", "who has the name", error),
        }
    }
}

/// Reports as unchecked the parts of the spec that only a real launch can test.
fn note_what_needs_a_launch(spec: &VmSpec, report: &mut Report) {
    if let Some(index) = spec.block_devices.iter().position(|device| !device.kms_key.is_empty()) {
        let field = format!("spec.block_devices[{index}].kms_key");
        report.skipped(&field, "the right to use the KMS key", "EC2 tries it only after a launch");
    }
    if let Some(wanted) = WantedPrefixes::of(spec).find(|wanted| wanted.follow_launch) {
        let what = "the right to assign IPv6 prefixes";
        report.skipped(&wanted.field(), what, "EC2 has no dry run for it");
    }
    // The driver never changes the source and destination check of an Elastic Fabric Adapter.
    let interfaces = &spec.network_interfaces;
    let only_efa =
        !interfaces.is_empty() && interfaces.iter().all(|it| it.interface_type.starts_with("efa"));
    if spec.source_dest_check == Some(false) && !only_efa {
        let what = "the right to turn off the source and destination check";
        report.skipped("spec.source_dest_check", what, "it takes a VM to try it on");
    }
}
