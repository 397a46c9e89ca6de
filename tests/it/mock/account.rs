//! Signatures, permissions and roles.

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_sdk_ec2::types::{IamInstanceProfileSpecification, InstanceMetadataOptionsRequest};
use aws_smithy_async::time::StaticTimeSource;
use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, Resource, Role};

use super::*;

fn signed(cloud: &Cloud, id: &str, secret: &str, token: Option<&str>) -> SdkConfig {
    let key = Credentials::new(id, secret, token.map(String::from), None, "test");
    let config = cloud.sdk_config_in_memory().into_builder();
    config.credentials_provider(SharedCredentialsProvider::new(key)).build()
}

fn as_session(cloud: &Cloud, session: Option<&aws_sdk_sts::types::Credentials>) -> SdkConfig {
    let it = session.unwrap();
    signed(cloud, it.access_key_id(), it.secret_access_key(), Some(it.session_token()))
}

fn sts(config: &SdkConfig) -> aws_sdk_sts::Client {
    aws_sdk_sts::Client::new(&no_retries(config))
}

#[tokio::test(start_paused = true)]
async fn each_service_rejects_bad_credentials_in_its_own_words() {
    let cloud = Cloud::seeded(1);
    let late = StaticTimeSource::new(cloud.now() - Duration::from_mins(16));
    let cases = [
        (signed(&cloud, "AKIAUNKNOWN", ready::SECRET, None), "InvalidClientTokenId"),
        (signed(&cloud, ready::KEY_ID, ready::SECRET, Some("stray")), "InvalidClientTokenId"),
        (signed(&cloud, ready::KEY_ID, "wrong", None), "SignatureDoesNotMatch"),
        (
            (cloud.sdk_config_in_memory().into_builder().time_source(late))
                .disable_clock_skew_correction(true)
                .build(),
            "SignatureDoesNotMatch",
        ),
    ];
    for (config, code) in cases {
        assert_eq!(refusal(launch(&client(&config)).send().await), "401 AuthFailure");
        assert_eq!(refusal(sts(&config).get_caller_identity().send().await), format!("403 {code}"));
    }
    assert_eq!(cloud.vms(), []);
}

#[tokio::test(start_paused = true)]
async fn a_launch_needs_the_permissions_that_it_implies() {
    let (cloud, ec2) = setup();
    let profile = IamInstanceProfileSpecification::builder().name(ready::PROFILE).build();
    let tags = tagged(ResourceType::Instance, "k", "v");
    let full = launch(&ec2).iam_instance_profile(profile).tag_specifications(tags).dry_run(true);
    for action in ["RunInstances", "CreateTags", "PassRole", "*"] {
        cloud.deny(ready::KEY_ID, action);
        assert_eq!(refusal(full.clone().send().await), "403 UnauthorizedOperation", "{action}");
        cloud.allow(ready::KEY_ID, action);
    }
    assert_eq!(refusal(full.send().await), "412 DryRunOperation");
}

#[tokio::test(start_paused = true)]
async fn a_role_admits_whom_it_trusts_for_as_long_as_it_said() {
    let cloud = Cloud::seeded(1);
    let arn = "arn:aws:iam::123456789012:role/inner";
    let (external_id, trusts) = (Some("shared-word".into()), vec![ready::ROLE.into()]);
    cloud.add(Resource::Role(Role { external_id, trusts, ..Role::new(arn) }));
    let assume = |config: &SdkConfig, arn: &str| {
        sts(config).assume_role().role_arn(arn).role_session_name("me").duration_seconds(900)
    };
    let user = cloud.sdk_config_in_memory();
    let direct = assume(&user, arn).external_id("shared-word").send().await;
    assert_eq!(refusal(direct), "403 AccessDenied");
    let long = assume(&user, ready::ROLE).duration_seconds(3601).send().await;
    assert_eq!(refusal(long), "400 ValidationError");

    let outer = as_session(&cloud, assume(&user, ready::ROLE).send().await.unwrap().credentials());
    assert_eq!(refusal(assume(&outer, arn).send().await), "403 AccessDenied");
    let inner = assume(&outer, arn).external_id("shared-word").send().await.unwrap();
    let inner = as_session(&cloud, inner.credentials());
    let who = sts(&inner).get_caller_identity().send().await.unwrap();
    assert_eq!(who.arn(), Some("arn:aws:sts::123456789012:assumed-role/inner/me"));
    let last = cloud.calls().pop().unwrap();
    assert_eq!((&*last.caller, &*last.origin), (arn, ready::KEY_ID));

    sleep(900 * SECOND).await;
    assert_eq!(refusal(launch(&client(&inner)).send().await), "400 RequestExpired");
    assert_eq!(refusal(sts(&inner).get_caller_identity().send().await), "403 ExpiredToken");
    assert!(!format!("{:?}", cloud.calls()).contains("shared-word"));
}

#[tokio::test(start_paused = true)]
async fn a_web_identity_needs_no_key() {
    let cloud = Cloud::seeded(1);
    let exchange = |token: &str| {
        let request = sts(&signed(&cloud, "none", "none", None)).assume_role_with_web_identity();
        request.role_arn(ready::ROLE).role_session_name("me").web_identity_token(token).send()
    };
    assert_eq!(refusal(exchange("forged").await), "400 InvalidIdentityToken");
    let ec2 = client(&as_session(&cloud, exchange(ready::WEB_TOKEN).await.unwrap().credentials()));
    launched(launch(&ec2).user_data("c2VjcmV0")).await;
    cloud.expire_sessions();
    assert_eq!(refusal(launch(&ec2).send().await), "400 RequestExpired");

    let kept = format!("{:?} {:?}", cloud.calls(), cloud.vms());
    assert!(!kept.contains(ready::WEB_TOKEN) && !kept.contains("c2VjcmV0"));
}

#[tokio::test(start_paused = true)]
async fn all_keys_and_roles_draw_on_the_accounts_buckets() {
    let cloud = Cloud::seeded(1);
    cloud.configure(|settings| settings.rate_limit_speed = 1.0);
    let mut admitted = 0;
    for n in 0..4 {
        let id = format!("AKIA{n}");
        cloud.add(Resource::key(&id, "secret"));
        let key = signed(&cloud, &id, "secret", None);
        let role = sts(&key).assume_role().role_arn(ready::ROLE).role_session_name("me");
        let role = as_session(&cloud, role.send().await.unwrap().credentials());
        for config in [key, role] {
            let who = sts(&config).get_caller_identity().send().await.unwrap();
            assert_eq!(who.account(), Some(ready::ACCOUNT));
            admitted += u32::from(launch(&client(&config)).send().await.is_ok());
        }
    }
    assert_eq!(admitted, 5);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_dated_by_the_clouds_clock_whoever_gave_it() {
    let (cloud, ec2) = setup();
    sleep(60 * SECOND).await;
    cloud.inject(Fault::raw("RunInstances", 502, "a proxy's page"));
    for _ in ["raw", "from EC2"] {
        let error = launch(&ec2).key_name("gone").send().await.unwrap_err();
        let date = error.raw_response().unwrap().headers().get("date");
        assert_eq!(date, Some("Fri, 15 Jan 2027 08:01:00 GMT"));
    }
}

#[tokio::test(start_paused = true)]
async fn tags_in_metadata_take_fewer_keys() {
    let (cloud, ec2) = setup();
    let go = |key: &str| launch(&ec2).tag_specifications(tagged(ResourceType::Instance, key, ""));
    launched(go("a/b")).await;
    cloud.configure(|settings| settings.default_metadata_tags = true);
    for key in ["a/b", "a b", "..", "_index"] {
        assert_eq!(refusal(go(key).send().await), "400 InvalidParameterValue", "{key}");
    }
    let id = launched(go("a+b-c=d.e,f_g:h@i")).await;
    let later = ec2.create_tags().resources(id).tags(Tag::builder().key("a/b").build());
    assert_eq!(refusal(later.send().await), "400 InvalidParameterValue");
    let off = InstanceMetadataOptionsRequest::builder().instance_metadata_tags("disabled".into());
    launched(go("a/b").metadata_options(off.build())).await;
}
