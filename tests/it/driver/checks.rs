//! Requests that are wrong in themselves.

use super::*;

type Change = fn(&mut CreateVmRequest);

fn spec(request: &mut CreateVmRequest) -> &mut VmSpec {
    request.spec.as_mut().unwrap()
}

fn scope_of(request: &mut CreateVmRequest) -> &mut Scope {
    request.scope.as_mut().unwrap()
}

fn numbered_tags(count: usize) -> std::collections::BTreeMap<String, String> {
    (0..count).map(|n| (format!("key-{n}"), String::new())).collect()
}

#[tokio::test(start_paused = true)]
async fn each_names_its_field_and_makes_no_cloud_call() {
    let cases: &[(&str, Change)] = &[
        ("scope.cluster", |r| r.scope = None),
        ("scope.cluster", |r| scope_of(r).cluster = "de*".into()),
        ("scope.cluster", |r| scope_of(r).cluster = "c".repeat(107)),
        ("scope.region", |r| scope_of(r).region = "us-east-1.example.com/".into()),
        ("scope.region", |r| scope_of(r).region = "us-east-1a".into()),
        ("scope.tags", |r| scope_of(r).tags = tags(&[("", "x")])),
        ("scope.tags", |r| scope_of(r).tags = tags(&[("vmdriver:spec", "")])),
        ("name", |r| r.name.clear()),
        ("name", |r| r.name = "web-*".into()),
        ("name", |r| r.name = "Web".into()),
        ("name", |r| r.name = "a".repeat(254)),
        ("provider_id", |r| r.provider_id = "aws:///eu-west-1a/i-0123456789abcdef0".into()),
        ("provider_id", |r| r.provider_id = "i-*".into()),
        ("spec", |r| r.spec = None),
        ("spec.image", |r| spec(r).image.clear()),
        ("spec.instance_type", |r| spec(r).instance_type.clear()),
        ("spec.subnet", |r| spec(r).subnet.clear()),
        ("spec.subnet", |r| spec(r).network_interfaces.push(Default::default())),
        ("spec.security_groups[1]", |r| spec(r).security_groups.push(String::new())),
        ("spec.user_data", |r| spec(r).user_data = vec![0; 16385]),
        ("spec.tags", |r| spec(r).tags = numbered_tags(49)),
        ("spec.tags", |r| spec(r).tags = tags(&[("AWS:x", "")])),
        ("spec.tags", |r| spec(r).tags = tags(&[("colour", "\x1b[0m")])),
        ("spec.tags", |r| spec(r).tags = tags(&[("\u{ffff}", "")])),
        ("spec.tags", |r| spec(r).tags = tags(&[("vmdriver:launch", "7")])),
        ("spec.tags", |r| spec(r).tags = tags(&[("Name", "other")])),
        ("spec.tags", |r| spec(r).tags = tags(&[("kubernetes.io/cluster/other", "owned")])),
        ("spec.tags", |r| {
            (scope_of(r).tags, spec(r).tags) = (tags(&[("a", "1")]), tags(&[("a", "2")]))
        }),
        ("spec.market.max_price", |r| {
            spec(r).market = Some(Market { max_price: "1".into(), ..Default::default() })
        }),
        ("spec.block_devices[1].device_name", |r| {
            spec(r).block_devices = vec![Default::default(); 2]
        }),
        ("spec.block_devices[0].iops", |r| {
            spec(r).block_devices.push(BlockDevice { iops: Some(u32::MAX), ..Default::default() })
        }),
        ("spec.block_devices[0].no_device", |r| {
            spec(r).block_devices.push(BlockDevice {
                no_device: true,
                size_gib: Some(9),
                ..Default::default()
            })
        }),
    ];
    let rig = Rig::new();
    for (field, change) in cases {
        let mut request = create("web");
        change(&mut request);
        let error = rig.create(request).await.expect_err(field);
        assert_eq!((error.code(), error.field()), (ErrorCode::InvalidParameter, *field));
    }
    assert_eq!(rig.get("", "").await.unwrap_err().field(), "name");
    assert_eq!(rig.delete(delete("")).await.unwrap_err().field(), "name");
    assert_eq!(rig.cloud.count("*"), 0);
}

#[tokio::test(start_paused = true)]
async fn the_largest_request_that_fits_is_launched() {
    let mut request = create(&"a".repeat(253));
    scope_of(&mut request).cluster = "c".repeat(106);
    (spec(&mut request).user_data, spec(&mut request).tags) =
        (vec![0xff; 16384], numbered_tags(46));
    assert_eq!(Rig::new().create(request).await.unwrap().tags.len(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_vm_with_no_room_for_the_drivers_tags_is_known_by_its_client_token() {
    for count in [47, 48] {
        let rig = Rig::new();
        let request = create_with("web", |spec| spec.tags = numbered_tags(count));
        assert_eq!(rig.create(request.clone()).await.unwrap().tags.len(), count + 2);
        assert!(!rig.driver.create(request.clone(), soon()).await.unwrap().spec_differs);

        rig.delete(delete("web")).await.unwrap();
        Rig::on(&rig.cloud).create(request).await.unwrap();
        assert_eq!((rig.live(), rig.cloud.count("RunInstances")), (1, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_clusters_name_may_have_any_mark_that_a_tag_may() {
    let rig = Rig::new();
    for cluster in ["a:b", "arn:aws:eks:us-east-1:123456789012:cluster/a", "me@a+b=c"] {
        let mut request = create("web");
        scope_of(&mut request).cluster = cluster.into();
        let first = rig.create(request.clone()).await.unwrap();
        assert_eq!(first.tags[&format!("kubernetes.io/cluster/{cluster}")], "owned");
        rig.create(request).await.unwrap();
    }
    assert_eq!(rig.cloud.count("RunInstances"), 3);
}

#[tokio::test(start_paused = true)]
async fn no_time_that_a_caller_can_send_is_a_panic() {
    let rig = Rig::new();
    for (seconds, nanos, expected) in
        [(i64::MAX, i32::MAX, "LaunchUnsettled"), (i64::MIN + 9, -1, "VmNotFound")]
    {
        let last_create_time = Some(prost_types::Timestamp { seconds, nanos });
        let request = GetVmRequest {
            scope: scope(),
            name: "web".into(),
            last_create_time,
            ..Default::default()
        };
        assert_eq!(reason(rig.driver.get(request, soon()).await), expected);
    }
}
