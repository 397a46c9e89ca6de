//! One call to a driver, with all that can cut it short.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use vmdriver::{Error, driver::Driver, v1::Scope};

use super::{
    batches,
    world::{CLUSTER, Setup, Stop, World, ensure},
};

/// `None` if no answer came.
pub type Answer<T> = Option<Result<T, Error>>;

/// Which machine a call is for, and how its controller behaves.
#[derive(Clone, Copy)]
pub struct Manner {
    pub name: &'static str,
    /// The faults have stopped, so it neither hangs up nor hurries.
    pub patient: bool,
}

/// Calls any driver, which may be killed meanwhile, and may hang up.
pub async fn call<T>(
    world: &World,
    Manner { name, patient }: Manner,
    what: &str,
    rpc: &impl AsyncFn(Driver, Instant) -> Result<T, Error>,
) -> Result<Answer<T>, Stop> {
    // A caller that names its previous create makes progress only while it stays with one driver.
    let (index, process) = if patient && world.setup == Setup::PreviousCreate {
        (0, world.processes().remove(0))
    } else if world.plot.batches && !world.one_in(4) {
        batches::driver_of_the_moment(world)
    } else {
        world.any_driver()
    };
    let limit =
        if patient { Duration::from_secs(60) } else { world.time_up_to(&[1.0, 10.0, 30.0, 100.0]) };
    let hangs_up = !patient && world.one_in(6);
    let patience = world.time_up_to(&[0.2, 3.0]);
    let deadline = Instant::now() + limit;

    world.note(format_args!("{name} -> driver {index}: {what}, within {limit:.1?}"));
    let answer = tokio::select! {
        biased;
        () = process.killed.cancelled() => None,
        () = sleep(patience), if hangs_up => None,
        answer = rpc(process.driver.clone(), deadline) => Some(answer),
    };
    let heard = match &answer {
        None => "no answer".to_owned(),
        Some(Ok(_)) => "ok".to_owned(),
        Some(Err(error)) => {
            format!("{}, outcome_unknown={}", error.reason(), error.outcome_unknown())
        }
    };
    world.note(format_args!("{name} <- driver {index}: {heard}"));
    ensure(Instant::now() <= deadline + Duration::from_millis(2), "a call outlasted its deadline")?;
    Ok(answer)
}

pub fn scope() -> Option<Scope> {
    Some(Scope { cluster: CLUSTER.into(), ..Scope::default() })
}
