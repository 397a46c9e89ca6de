//! The bounds on memory, each on a driver that is killed if it exceeds the documented memory limit.
//!
//! `cargo test --test it server::memory -- --nocapture` prints the peaks too.

use http::uri::PathAndQuery;
use tonic::{codec::CompressionEncoding::Gzip, transport::Endpoint};

use super::*;

pub const MIB: usize = 1 << 20;

impl Rig {
    pub async fn capped() -> Self {
        Self::start_as(process::vmdriver_within(256), &["--no-rate-limit"], &[]).await
    }

    /// Adds VMs that have as many tags as EC2 allows, each as long as EC2 allows.
    pub fn seed_with_the_longest_tags(&self, count: usize) {
        let tags = (0..48).map(|n| (format!("{n:k<128}"), "v".repeat(256))).collect();
        let (name, cluster) = ("vm-{n}".into(), "demo".into());
        self.cloud.seed(mock::Seed { count, name, cluster, tags, ..mock::Seed::default() });
    }

    /// Calls a method as a stream, so that the reply's headers come back while its message is unread.
    async fn begin<T: prost::Message + 'static>(
        channel: &Channel,
        method: &str,
        request: T,
    ) -> Result<Streaming<ListVmsResponse>, Error> {
        let path = PathAndQuery::try_from(format!("/vmdriver.v1.DriverService/{method}")).unwrap();
        let (mut grpc, codec) =
            (tonic::client::Grpc::new(channel.clone()), tonic_prost::ProstCodec::default());
        grpc.ready().await.unwrap();
        Ok(grpc.server_streaming(tonic::Request::new(request), path, codec).await?.into_inner())
    }

    pub async fn serves_a_small_call(&self) {
        self.client().create_vm(create("small")).await.unwrap();
    }
}

fn with_spec(spec: VmSpec) -> CreateVmRequest {
    CreateVmRequest { spec: Some(spec), ..create("a") }
}

/// A list's or a watch's request, with a field that this release does not know.
#[derive(Clone, PartialEq, prost::Message)]
struct Padded {
    #[prost(message, optional, tag = "1")]
    scope: Option<Scope>,
    #[prost(bytes, tag = "15")]
    padding: Vec<u8>,
}

fn padded_to(bytes: usize) -> Padded {
    let mut request = Padded { scope: scope(), padding: vec![0; bytes] };
    let excess = prost::Message::encoded_len(&request) - bytes;
    request.padding.truncate(bytes - excess);
    request
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_and_maps_are_bounded_before_they_are_decoded() {
    let rig = Rig::capped().await;
    let devices = |count| {
        with_spec(VmSpec { block_devices: vec![BlockDevice::default(); count], ..ready::spec() })
    };
    for mut client in [rig.client(), rig.client().send_compressed(Gzip)] {
        for count in [1_001, 2_000_000] {
            let error = fails(client.create_vm(devices(count)).await, Reason::InvalidRequest);
            assert_eq!(error.message(), "spec.block_devices: has more than 1000 items");
        }
        let error = fails(client.create_vm(devices(1_000)).await, Reason::InvalidRequest);
        assert_eq!(error.field(), "spec.block_devices[1].device_name");
    }

    let role = AssumeRole { policy_arns: vec![String::new(); 1_001], ..AssumeRole::default() };
    let credentials = Credentials { source: None, assume_roles: vec![role] };
    for method in ["CreateVm", "GetVm", "ListVms", "DeleteVm", "ValidateVm", "WatchVms"] {
        let request = WatchVmsRequest { scope: scope_as(credentials.clone()) };
        let error = fails(Rig::begin(&rig.channel, method, request).await, Reason::InvalidRequest);
        assert_eq!(error.field(), "scope.credentials.assume_roles[0].policy_arns", "{method}");
    }

    let convert = |variables: usize| ConvertSpecsRequest {
        manifests: "kind: AWSMachine".into(),
        variables: (0..variables).map(|n| (n.to_string(), String::new())).collect(),
    };
    rig.client().convert_specs(convert(10_000)).await.unwrap();
    let error = fails(rig.client().convert_specs(convert(10_001)).await, Reason::InvalidRequest);
    assert_eq!(error.field(), "variables");
    assert_eq!(rig.cloud.count("*"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_may_have_4_mib_whether_or_not_it_is_compressed() {
    let rig = Rig::capped().await;
    for compression in [None, Some(Gzip)] {
        let mut grpc = tonic::client::Grpc::new(rig.channel.clone());
        if let Some(compression) = compression {
            grpc = grpc.send_compressed(compression);
        }
        let mut list = async |bytes| {
            let path = PathAndQuery::from_static("/vmdriver.v1.DriverService/ListVms");
            let codec = tonic_prost::ProstCodec::<_, ListVmsResponse>::default();
            grpc.ready().await.unwrap();
            grpc.unary(tonic::Request::new(padded_to(bytes)), path, codec).await
        };
        list(4 * MIB).await.unwrap();
        fails(list(4 * MIB + 1).await, Reason::MessageTooLarge);
    }
    let mut health = HealthClient::new(rig.channel.clone()).send_compressed(Gzip);
    health.check(HealthCheckRequest::default()).await.unwrap();
    let long = health.check(HealthCheckRequest { service: "x".repeat(5_000) }).await.unwrap_err();
    assert_eq!(long.code(), tonic::Code::ResourceExhausted);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_requests_leave_room_for_small_ones() {
    let rig = Rig::capped().await;
    // Text is what grows most on its way to EC2, and here it stays in flight.
    rig.cloud.inject(mock::Fault::delay("RunInstances", FOR_EVER).containing("%%%").forever());
    let mut calls = tokio::task::JoinSet::new();
    for n in 0..40 {
        let spec = Some(VmSpec { key_name: "%".repeat(MIB / 2), ..ready::spec() });
        let request = CreateVmRequest { spec, ..create(&format!("vm-{n}")) };
        let mut client = rig.client();
        calls.spawn(async move { client.create_vm(request).await.map(drop) });
    }
    // Each counts as four times its text, so fewer than 16 fit in 32 MiB.
    for _ in 15..40 {
        let error = fails(calls.join_next().await.unwrap().unwrap(), Reason::Overloaded);
        assert!(error.message().contains("32 MiB of large requests"), "{error}");
    }
    rig.serves_a_small_call().await;
    rig.print_peak("large requests");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_gives_its_requests_share_back_and_keeps_one_for_its_scope() {
    let rig = Rig::capped().await;
    let mut watches = Vec::new();
    for _ in 0..20 {
        watches.push(Rig::begin(&rig.channel, "WatchVms", padded_to(4 * MIB)).await.unwrap());
    }
    Rig::begin(&rig.channel, "ListVms", padded_to(4 * MIB)).await.unwrap();

    // About 80 KiB, so that 8 MiB hold between 100 and 110.
    let tags = (0..46).map(|n| (format!("{n:02}{}", "🦀".repeat(126)), "🦀".repeat(256))).collect();
    let request = WatchVmsRequest { scope: Some(Scope { tags, ..scope().unwrap() }) };
    while let Ok(watch) = Rig::begin(&rig.channel, "WatchVms", request.clone()).await {
        watches.push(watch);
    }
    assert!((20 + 100..20 + 110).contains(&watches.len()), "{}", watches.len());
    fails(Rig::begin(&rig.channel, "WatchVms", request).await, Reason::Overloaded);
    rig.watch().await.unwrap();
    rig.serves_a_small_call().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_who_do_not_read_hold_a_bounded_share() {
    let rig = Rig::capped().await;
    rig.seed_with_the_longest_tags(170);
    let endpoint = Endpoint::from_shared(rig.driver.url()).unwrap();
    let slow = endpoint.initial_stream_window_size(1024).connect().await.unwrap();
    let list = || Rig::begin(&slow, "ListVms", WatchVmsRequest { scope: scope() });

    // Ten pages of 3 MiB fit in 32 MiB.
    let mut unread = futures::future::try_join_all((0..10).map(|_| list())).await.unwrap();
    let error = fails(list().await, Reason::Overloaded);
    assert!(error.message().contains("32 MiB of large replies"), "{error}");
    let get = GetVmRequest {
        scope: scope(),
        name: "vm-1".into(),
        allow_foreign: true,
        ..Default::default()
    };
    rig.client().get_vm(get).await.unwrap();
    assert!(unread[0].message().await.unwrap().unwrap().vms.len() > 100);
    list().await.unwrap();
    drop(unread);

    let mut watches = Vec::new();
    for _ in 0..1_024 {
        let request = WatchVmsRequest { scope: scope() };
        watches.push(DriverServiceClient::new(slow.clone()).watch_vms(request).await.unwrap());
    }
    watches.last_mut().unwrap().get_mut().message().await.unwrap().unwrap();
    rig.serves_a_small_call().await;
    rig.print_peak("1,024 watchers who do not read");
}

#[tokio::test(flavor = "multi_thread")]
async fn reflection_has_a_limit_of_its_own() {
    use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;

    let rig = Rig::capped().await;
    let mut reflection = ServerReflectionClient::new(rig.channel.clone());
    let mut open = Vec::new();
    for _ in 0..128 {
        open.push(reflection.server_reflection_info(futures::stream::pending()).await.unwrap());
    }
    fails(reflection.server_reflection_info(futures::stream::pending()).await, Reason::Overloaded);
    assert!(is_serving(&rig.channel).await.unwrap());
    rig.serves_a_small_call().await;
}
