//! The bounds on EC2's replies, each on a driver that is killed if it exceeds the documented memory
//! limit.

use futures::{StreamExt, future::join_all};

use super::{memory::MIB, *};

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_from_ec2_may_have_16_mib() {
    let rig = Rig::capped().await;
    let page_of = |bytes: usize| {
        let (head, tail) =
            ("<DescribeInstancesResponse><reservationSet/>", "</DescribeInstancesResponse>");
        let body = [head, &" ".repeat(bytes - head.len() - tail.len()), tail].concat();
        mock::Fault::raw("DescribeInstances", 200, &body).forever()
    };
    rig.cloud.inject(page_of(16 * MIB));
    assert_eq!(rig.list(scope()).await.unwrap().vms, []);
    rig.cloud.clear_faults();
    rig.cloud.inject(page_of(16 * MIB + 1));
    let error = fails(rig.list(scope()).await, Reason::UnreadableReply);
    assert!(error.message().contains("larger than 16 MiB"), "{error}");
    rig.cloud.clear_faults();
    rig.serves_a_small_call().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_from_ec2_that_never_ends_is_cut_off() {
    let endless = async || {
        let chunks = futures::stream::repeat(axum::body::Bytes::from(vec![b' '; 64 << 10]));
        axum::body::Body::from_stream(chunks.map(std::io::Result::Ok))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(endless)).into_future());
    let program = process::vmdriver_within(256);
    let rig = Rig::start_as(program, &[], &[("AWS_ENDPOINT_URL", &url)]).await;

    // With a role, it is STS that answers.
    let role = AssumeRole { role_arn: ready::ROLE.into(), ..AssumeRole::default() };
    let as_role = scope_as(Credentials { source: None, assume_roles: vec![role] });
    for answer in join_all([scope(), scope(), scope(), as_role].map(|it| rig.list(it))).await {
        fails(answer, Reason::UnreadableReply);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn vms_too_large_for_one_of_ec2s_pages_are_all_listed_and_watched() {
    let rig = Rig::capped().await;
    rig.seed_with_the_longest_tags(1_000);
    let (mut listed, mut page_token) = (std::collections::BTreeSet::new(), String::new());
    loop {
        let request = ListVmsRequest { scope: scope(), page_token, ..Default::default() };
        let page = rig.client().list_vms(request).await.unwrap().into_inner();
        assert!(page.vms.into_iter().all(|vm| vm.tags.len() == 50 && listed.insert(vm.name)));
        page_token = page.next_page_token;
        if page_token.is_empty() {
            break;
        }
    }
    assert_eq!(listed.len(), 1_000);

    let mut watch = rig.watch().await.unwrap();
    while !listed.is_empty() {
        let message = watch.message().await.unwrap().unwrap();
        assert_eq!(message.error, None);
        assert!(message.vms.iter().all(|vm| listed.remove(&vm.name)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_listings_of_the_largest_vms_are_answered_or_refused() {
    let rig = Rig::capped().await;
    // As many as fit in one reply from EC2.
    rig.seed_with_the_longest_tags(600);
    let answers = join_all((0..40).map(|_| rig.list(scope()))).await;
    assert!(answers.iter().any(|answer| answer.as_ref().is_ok_and(|page| page.vms.len() > 100)));
    for refused in answers.into_iter().filter(Result::is_err) {
        fails(refused, Reason::Overloaded);
    }
    rig.print_peak("40 listings of the largest VMs");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_look_up_by_ids_whose_reply_is_too_large_is_made_in_pages() {
    let rig = Rig::capped().await;
    rig.seed_with_the_longest_tags(5);
    // EC2's shortest page has five VMs, so those after our first two are looked up by id.
    let mut request = ListVmsRequest { scope: scope(), page_size: 2, ..Default::default() };
    let first = rig.client().list_vms(request.clone()).await.unwrap().into_inner();
    request.page_token = first.next_page_token;
    rig.cloud.inject(mock::Fault::raw("DescribeInstances", 200, &" ".repeat(16 * MIB + 1)));
    assert_eq!(rig.client().list_vms(request).await.unwrap().into_inner().vms.len(), 2);
    let calls = rig.cloud.calls();
    assert!(format!("{:?}", calls.last()).contains("instance-id"), "{calls:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listing_whose_pages_never_end_fails() {
    let rig = Rig::capped().await;
    rig.cloud.configure(|settings| settings.endless_pages = true);
    let mut request = ListVmsRequest { scope: scope(), page_size: 5, ..Default::default() };
    // Each call reads ten empty pages.
    for _ in 0..100 {
        let page = rig.client().list_vms(request.clone()).await.unwrap().into_inner();
        request.page_token = page.next_page_token;
    }
    let error = fails(rig.client().list_vms(request).await, Reason::UnreadableReply);
    assert!(error.message().contains("pages without end"), "{error}");
}
