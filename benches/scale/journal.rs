//! What the journal adds to a create.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use vmdriver::{
    driver::{Config, Driver, journal::Folder},
    ec2::RateLimits,
    testkit::mock::{Cloud, ready},
};

use crate::{
    figures::{median, note, target},
    rig::{create, folder_on_disk},
};

const VMS: usize = 1000;

/// Two drivers take turns on one cloud, so that the machine's noise affects both alike.
pub async fn cost() {
    let folder = folder_on_disk();
    let journal = Arc::new(Folder::open(folder.path(), "").unwrap());
    let forgetful = Config { rate_limits: RateLimits::none(), ..Config::default() };
    let remembering = Config { journal: Some(journal), ..forgetful.clone() };
    let cloud = Cloud::new();
    let drivers = [forgetful, remembering].map(|it| Driver::new(cloud.sdk_config_in_memory(), it));

    let mut milliseconds = [Vec::new(), Vec::new()];
    for n in 0..2 * VMS {
        let (request, began) = (create(n, ready::spec()), Instant::now());
        let deadline = began + Duration::from_secs(60);
        drivers[n % 2].create(request, deadline.into()).await.unwrap();
        milliseconds[n % 2].push(began.elapsed().as_secs_f64() * 1000.0);
    }
    let [without, with] = milliseconds.map(median);
    note(format_args!(
        "the median create takes {without:.3} ms without it, and {with:.3} ms with it"
    ));
    target("milliseconds that the journal adds", with - without, 1.0);
}
