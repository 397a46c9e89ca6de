//! The writes that carry out a pool's plan.

use futures::future::join_all;
use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use serde_json::json;

use super::{memory::Uids, view::View};
use crate::{
    pools::{
        api::{MADE_BY_ANNOTATION, Machine, MachinePool, MachineSpec, POOL_LABEL},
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
const AT_ONCE: usize = 20;

/// Returns the machines that are active afterwards.
pub async fn act(view: &View, server: &ApiServer, metrics: &Metrics) -> kube::Result<Uids> {
    let (pool, mut active) = (&view.pool, view.active_uids());
    let announce = async |event: Event| event.publish(server, pool.object_ref(&())).await;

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
        announce(Event::normal("MachinesAdopted", "Get", note)).await;
        // Their new versions bring a reconcile, which does the rest.
        return Ok(active);
    }

    let doomed: Vec<_> = view.plan.replace.iter().chain(&view.plan.delete).copied().collect();
    for batch in doomed.chunks(AT_ONCE) {
        let deleted =
            join_all(batch.iter().map(|&index| server.delete_unchanged(&*view.machines[index])))
                .await;
        for (&index, deleted) in batch.iter().zip(deleted) {
            // One that has changed may have recovered, or been put on hold. It is weighed again.
            if !deleted? {
                continue;
            }
            let machine = &view.machines[index];
            active.remove(&machine.uid().unwrap_or_default());
            let ending = machine.vm_status().and_then(|status| status.ending(view.moment.now));
            let ending = ending.map(|(_, notice)| notice).filter(|_| pool.desired() > 0);
            let failure = machine.core().and_then(|status| status.last_failure.as_ref());
            let (cause, why) =
                match (ending, failure.filter(|_| view.plan.replace.contains(&index))) {
                    (Some(notice), _) => (notice.reason.as_str(), notice.describe()),
                    (None, Some(failure)) => (failure.reason.as_str(), failure.message.clone()),
                    _ if view.comparisons[index].standing.outdated && pool.desired() > 0 => {
                        metrics.count_replacement(Key::of(pool), "MachinesOutdated");
                        continue;
                    }
                    _ => continue,
                };
            metrics.count_replacement(Key::of(pool), cause);
            let note = format!("Replacing {} after {cause}: {why}", machine.name_any());
            announce(Event::normal("ReplacingMachine", "Delete", note)).await;
        }
    }
    for &index in &view.plan.amend {
        if let Some(spec) = &view.comparisons[index].amended {
            done_unless_changed(server.patch_spec(&*view.machines[index], spec).await)?;
        }
    }

    let machine = new_machine(pool, view.machine_spec.clone());
    let (api, params) = (server.api_of(&machine), PostParams::default());
    // One goes ahead, so that a refusal costs one request.
    let (mut left, mut batch) = (view.plan.create, 1);
    while left > 0 {
        for made in join_all((0..batch).map(|_| api.create(&params, &machine))).await {
            if let Err(error) = &made {
                // A quota or an admission policy, say. The pool's age makes the repeats one event.
                let first_seen = pool.creation_timestamp().map(|time| time.0);
                announce(Event {
                    first_seen,
                    ..Event::warning("MachineRefused", "Create", refusal(error))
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

/// A machine that has changed or gone brings another reconcile, and need not hold up the others.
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

/// The API server's words without the name it had drawn, which differs each time.
fn refusal(error: &kube::Error) -> String {
    let drawn = match error {
        kube::Error::Api(status) => status.details.as_ref().map(|details| details.name.as_str()),
        _ => None,
    };
    brief(error).replace(&format!(" \"{}\"", drawn.unwrap_or_default()), "")
}
