//! The writes that carry out a pool's plan.

use futures::future::join_all;
use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use serde_json::json;
use vmdriver::{ControllerReason, status::Failure};

use super::{memory::Uids, view::View};
use crate::{
    pools::{
        api::{
            MADE_BY_ANNOTATION, Machine, MachinePool, MachineSpec, POOL_LABEL,
            REPLACED_FOR_ANNOTATION,
        },
        gate::Cause,
        metrics::Metrics,
    },
    runtime::{
        api_server::{ApiServer, Key, brief},
        events::Event,
        patch::FINALIZER,
    },
    vm::lifecycle::VmOwner,
};

/// Machines that are made or deleted together share the driver's calls to EC2.
const AT_ONCE: usize = 32;

/// Returns the machines that are active afterwards.
pub async fn act(view: &View, server: &ApiServer, metrics: &Metrics) -> kube::Result<Uids> {
    let (pool, mut active) = (&view.pool, view.active_uids());
    let announce = async |event: Event| event.publish(server, pool.object_ref(&())).await;

    if let Some(patch) = view.spec_patch() {
        server.patch(pool, patch).await?;
    }
    for machine in &view.strays {
        set_owner(server, machine, None).await?;
    }
    let adoptees: Vec<_> = view.adoptees().collect();
    if !adoptees.is_empty() {
        for machine in &adoptees {
            set_owner(server, machine, Some(pool)).await?;
        }
        let note =
            format!("Adopting {} machines that have the pool's label and no owner", adoptees.len());
        announce(Event::normal(ControllerReason::MachinesAdopted, "Get", note)).await;
        // The changed machines wake the pool again, and it carries out its plan then.
        return Ok(active);
    }

    let removals: Vec<_> = view.plan.removals().collect();
    for batch in removals.chunks(AT_ONCE) {
        let deleted = join_all(batch.iter().map(|&index| delete(view, index, server))).await;
        for (&index, deleted) in batch.iter().zip(deleted) {
            // A machine that has changed may have recovered or been put on hold. The next plan decides.
            if !deleted? {
                continue;
            }
            let machine = &view.machines[index];
            active.remove(&machine.uid().unwrap_or_default());
            if pool.desired() == 0 || view.comparisons[index].facts.named {
                continue;
            }
            if let Some((reason, message)) = why_replaced(view, index) {
                metrics.count_replacement(Key::of(pool), reason);
                let note = format!("Replacing {} after {reason}: {message}", machine.name_any());
                announce(Event::normal(ControllerReason::ReplacingMachine, "Delete", note)).await;
            } else if view.comparisons[index].facts.outdated {
                metrics
                    .count_replacement(Key::of(pool), ControllerReason::MachinesOutdated.as_str());
            }
        }
    }
    for &index in &view.plan.amend {
        if let Some(spec) = &view.comparisons[index].amended {
            done_unless_changed(server.patch_spec(&*view.machines[index], spec).await)?;
        }
    }

    let machine = new_machine(pool, view.machine_spec.clone());
    let (api, params) = (server.api_of(&machine), PostParams::default());
    // The first batch is one machine, so that a refusal costs only one request.
    let (mut left, mut batch) = (view.plan.create, 1);
    while left > 0 {
        for made in join_all((0..batch).map(|_| api.create(&params, &machine))).await {
            if let Err(error) = &made {
                // A quota or an admission policy may refuse it. With a fixed time, repeats are one event.
                let first_seen = pool.creation_timestamp().map(|time| time.0);
                announce(Event {
                    first_seen,
                    ..Event::warning(ControllerReason::MachineRefused, "Create", refusal(error))
                })
                .await;
            }
            active.extend(made?.uid());
        }
        left -= batch;
        batch = left.min(AT_ONCE);
    }
    Ok(active)
}

/// Deletes the machine unless it has changed, and says whether it is going.
async fn delete(view: &View, index: usize, server: &ApiServer) -> kube::Result<bool> {
    let machine = &*view.machines[index];
    let (Some(Cause::Unhealthy | Cause::NeverJoined), Some(failure)) =
        (replacement_cause(view, index), failure(machine))
    else {
        return server.delete_unchanged(machine).await;
    };
    // The gate is asked again before the VM ends, and must know that no person asked for this.
    let mark =
        json!({ "metadata": { "annotations": { REPLACED_FOR_ANNOTATION: failure.reason } } });
    match server.patch(machine, mark).await {
        Ok(marked) => server.delete_unchanged(&marked).await,
        Err(error) => done_unless_changed(Err(error)).map(|()| false),
    }
}

/// The reason and message of the notice, failure or age for which a machine is deleted, if there is one.
fn why_replaced(view: &View, index: usize) -> Option<(&str, String)> {
    let machine = &view.machines[index];
    if let Some((_, notice)) = machine.vm_status()?.ending(view.moment.now) {
        return Some((&notice.reason, notice.describe()));
    }
    if replacement_cause(view, index).is_none() {
        let message = "its VM is older than maxAgeSeconds".to_owned();
        let is_aged = view.comparisons[index].facts.is_only_aged();
        return is_aged.then_some((ControllerReason::MaxAgeReached.as_str(), message));
    }
    failure(machine).map(|failure| (failure.reason.as_str(), failure.message.clone()))
}

fn replacement_cause(view: &View, index: usize) -> Option<Cause> {
    view.plan.replace.iter().find(|(replaced, _)| *replaced == index).map(|&(_, cause)| cause)
}

fn failure(machine: &Machine) -> Option<&Failure> {
    machine.core()?.last_failure.as_ref()
}

/// Makes `pool` the machine's owner, or with `None` takes its pool away. Other owners stay.
async fn set_owner(
    server: &ApiServer,
    machine: &Machine,
    pool: Option<&MachinePool>,
) -> kube::Result<()> {
    let others =
        machine.owner_references().iter().filter(|&owner| Some(owner) != machine.owning_pool());
    let owners: Vec<_> =
        others.cloned().chain(pool.and_then(|pool| pool.controller_owner_ref(&()))).collect();
    done_unless_changed(
        server.patch(machine, json!({ "metadata": { "ownerReferences": owners } })).await,
    )
}

/// Ignores a conflict or a missing machine. The change wakes the pool again, and need not hold up the
/// writes to other machines.
fn done_unless_changed(outcome: kube::Result<Machine>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}

fn new_machine(pool: &MachinePool, spec: MachineSpec) -> Machine {
    let metadata = ObjectMeta {
        namespace: pool.namespace(),
        generate_name: Some(format!("{}-", pool.name_any())),
        labels: Some([(POOL_LABEL.to_owned(), pool.name_any())].into()),
        annotations: pool.uid().map(|uid| [(MADE_BY_ANNOTATION.to_owned(), uid)].into()),
        owner_references: pool.controller_owner_ref(&()).map(|owner| vec![owner]),
        finalizers: Some(vec![FINALIZER.to_owned()]),
        ..ObjectMeta::default()
    };
    Machine { metadata, spec, status: None }
}

/// The API server's message without the name that it generated, which differs each time.
fn refusal(error: &kube::Error) -> String {
    let generated = match error {
        kube::Error::Api(status) => status.details.as_ref().map(|details| details.name.as_str()),
        _ => None,
    };
    brief(error).replace(&format!(" \"{}\"", generated.unwrap_or_default()), "")
}
