//! Each account has one rate limit, whoever signs. These tests show how callers and polls share it.

use futures::{
    StreamExt,
    future::{join_all, try_join_all},
};
use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, Key, Resource, Role};

use super::*;

const RUN: &str = "RunInstances";
const WHO_AM_I: &str = "GetCallerIdentity";

fn limited() -> Rig {
    let rig = Rig::new();
    rig.cloud.configure(|it| (it.rate_limit_speed, it.latency) = (1.0, Duration::from_millis(50)));
    rig
}

fn throttled(rig: &Rig) -> u64 {
    rig.cloud.counts().values().filter_map(|outcomes| outcomes.get("RequestLimitExceeded")).sum()
}

fn signed_by(source: credentials::Source) -> Option<Scope> {
    let credentials = Some(Credentials { source: Some(source), assume_roles: Vec::new() });
    scope().map(|scope| Scope { credentials, ..scope })
}

fn with_key(rig: &Rig, n: usize) -> Option<Scope> {
    let key = AccessKey { id: format!("AKIA{n}"), secret: "secret".into(), ..Default::default() };
    rig.cloud.add(Resource::key(&key.id, &key.secret));
    signed_by(credentials::Source::AccessKey(key))
}

fn with_token(role_arn: &str, n: usize) -> Option<Scope> {
    let web = WebIdentity { role_arn: role_arn.into(), token: format!("token-{n}") };
    signed_by(credentials::Source::WebIdentity(web))
}

fn add_role(rig: &Rig, arn: &str) {
    let web_tokens = (0..40).map(|n| format!("token-{n}")).collect();
    rig.cloud.add(Resource::Role(Role { arn: arn.into(), web_tokens, ..Role::default() }));
}

async fn create_as(rig: &Rig, scope: Option<Scope>, n: usize) -> Result<Vm, Error> {
    rig.create(CreateVmRequest { scope, ..create(&format!("new-{n}")) }).await
}

#[tokio::test(start_paused = true)]
async fn many_keys_and_many_tokens_of_one_account_share_its_rate_limit() {
    for by_key in [true, false] {
        let rig = limited();
        add_role(&rig, ready::ROLE);
        let scope = |n| if by_key { with_key(&rig, n) } else { with_token(ready::ROLE, n) };
        try_join_all((0..40).map(|n| create_as(&rig, scope(n), n))).await.unwrap();
        assert_eq!((rig.cloud.count(RUN), throttled(&rig)), (40, 0));
        // A role's ARN names its account, and each key has to be asked about once.
        assert_eq!(rig.cloud.count(WHO_AM_I), if by_key { 40 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn another_account_has_its_own_rate_limit() {
    const ELSEWHERE: &str = "arn:aws:iam::210987654321:role/vmdriver";
    let rig = Rig::new();
    [ready::ROLE, ELSEWHERE].iter().for_each(|arn| add_role(&rig, arn));
    try_join_all((0..5).map(|n| create_as(&rig, with_token(ready::ROLE, 0), n))).await.unwrap();

    let began = Instant::now();
    create_as(&rig, with_token(ELSEWHERE, 0), 5).await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
    create_as(&rig, with_token(ready::ROLE, 1), 6).await.unwrap();
    assert_eq!(began.elapsed(), Duration::from_millis(500));
}

#[tokio::test(start_paused = true)]
async fn keys_of_two_accounts_each_get_a_whole_rate_limit() {
    let (rig, began) = (limited(), Instant::now());
    let scope = |n: usize| {
        let scope = with_key(&rig, n);
        let key = Key {
            account: (n % 2).to_string().repeat(12),
            secret: "secret".into(),
            id: format!("AKIA{n}"),
        };
        rig.cloud.add(Resource::Key(key));
        scope
    };
    try_join_all((0..40).map(|n| create_as(&rig, scope(n), n))).await.unwrap();
    // For each, a burst of 5 and then 2 a second.
    assert_eq!((began.elapsed().as_secs(), throttled(&rig)), (7, 0));
}

#[tokio::test(start_paused = true)]
async fn an_account_that_is_throttled_does_not_slow_another() {
    let rig = Rig::new();
    create_as(&rig, with_key(&rig, 0), 0).await.unwrap();
    let scope = with_key(&rig, 1);
    let key = Key { account: "1".repeat(12), secret: "secret".into(), id: "AKIA1".into() };
    rig.cloud.add(Resource::Key(key));
    rig.cloud.inject(Fault::throttle("DescribeInstances").times(4));
    assert_eq!(reason(create_as(&rig, scope, 1).await), "Throttled");

    let began = Instant::now();
    create_as(&rig, with_key(&rig, 0), 2).await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn with_no_way_to_sts_a_launch_waits_a_second_at_most_and_is_still_paced() {
    for fault in [Fault::delay(WHO_AM_I, secs(3600)), Fault::disconnect(WHO_AM_I)] {
        let rig = limited();
        rig.cloud.inject(fault.forever());
        create_as(&rig, with_key(&rig, 0), 0).await.unwrap();
        assert_eq!(rig.cloud.count(WHO_AM_I), 0, "a lone identity has nobody to share with");

        let began = Instant::now();
        create_as(&rig, with_key(&rig, 1), 1).await.unwrap();
        assert!(began.elapsed() < Duration::from_millis(1200), "{:?}", began.elapsed());
        try_join_all((2..30).map(|n| create_as(&rig, with_key(&rig, n), n))).await.unwrap();
        // A request sent at the very moment of its token can be a rounding error too early.
        assert!(throttled(&rig) <= 1, "{:?}", rig.cloud.counts());
    }
}

#[tokio::test(start_paused = true)]
async fn what_one_identity_may_see_is_not_served_to_another() {
    let rig = Rig::new();
    let vm = create_as(&rig, with_key(&rig, 0), 0).await.unwrap();
    rig.cloud.deny("AKIA1", "DescribeImages");
    assert_eq!(reason(create_as(&rig, with_key(&rig, 1), 1).await), "AccessDenied");

    rig.cloud.deny("AKIA1", "DescribeInstances");
    let get = |n| {
        let (scope, provider_id) = (with_key(&rig, n), vm.provider_id.clone());
        rig.driver.get(GetVmRequest { scope, provider_id, ..Default::default() }, soon())
    };
    let (allowed, denied) = tokio::join!(get(0), get(1));
    assert_eq!((allowed.is_ok(), reason(denied)), (true, "AccessDenied".into()));
}

#[tokio::test(start_paused = true)]
async fn many_identities_neither_refill_a_bucket_nor_evict_a_session_in_use() {
    let limits = vmdriver::ec2::RateLimits::none().with("RunInstances=5/0.01".parse().unwrap());
    let cloud = Cloud::seeded(1);
    let config = Config { rate_limits: limits, ..Config::default() };
    let rig = Rig { driver: Driver::new(cloud.sdk_config_in_memory(), config), cloud };
    add_role(&rig, ready::ROLE);
    let _watch = rig.driver.watch(WatchVmsRequest { scope: with_token(ready::ROLE, 0) }).unwrap();
    try_join_all((0..5).map(|n| create_as(&rig, with_token(ready::ROLE, 0), n))).await.unwrap();

    for n in 0..260 {
        let request =
            ListVmsRequest { scope: with_key(&rig, n), page_size: 1, ..Default::default() };
        rig.driver.list(request, soon()).await.unwrap();
    }
    assert_eq!(reason(create_as(&rig, with_token(ready::ROLE, 0), 5).await), "RateLimited");
    assert_eq!(rig.cloud.count("AssumeRoleWithWebIdentity"), 1);
}

#[tokio::test(start_paused = true)]
async fn idle_watches_leave_callers_most_of_the_rate_limit() {
    let rig = limited();
    let watch = |n| {
        let scope = Some(Scope { cluster: format!("cluster-{n}"), ..Default::default() });
        rig.driver.watch(WatchVmsRequest { scope }).unwrap()
    };
    let mut watches: Vec<_> = (0..300).map(watch).collect();
    for n in 0..6 {
        let (began, request) = (Instant::now(), create(&format!("new-{n}")));
        rig.driver.create(request, began + secs(5)).await.unwrap();
        assert!(began.elapsed() < Duration::from_millis(250), "{:?}", began.elapsed());
        sleep(secs(10)).await;
    }
    for watch in &mut watches {
        let first = watch.next().await.unwrap().unwrap();
        assert!(first.synced && first.error.is_none(), "{first:?}");
    }
    assert_eq!(throttled(&rig), 0);
}

#[tokio::test(start_paused = true)]
async fn callers_that_obey_retry_after_use_the_whole_rate_limit_with_few_refusals() {
    const VMS: usize = 300;
    let (rig, began) = (limited(), Instant::now());
    let refusals_of = async |n| {
        let request = create(&format!("new-{n}"));
        let mut refusals = 0;
        while let Err(error) = rig.driver.create(request.clone(), Instant::now() + secs(5)).await {
            refusals += 1;
            sleep(error.retry_after().unwrap()).await;
        }
        refusals
    };
    let refusals: usize = join_all((0..VMS).map(refusals_of)).await.into_iter().sum();
    let by_the_bucket = (VMS - 5) as f64 / 2.0;
    assert!(refusals <= VMS, "{refusals} refusals");
    assert!(began.elapsed().as_secs_f64() < by_the_bucket * 1.02, "{:?}", began.elapsed());
}
