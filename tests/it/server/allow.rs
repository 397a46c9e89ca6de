use super::*;

const OTHER_ROLE: &str = "arn:aws:iam::123456789012:role/vmdriver-admin";

fn chain(roles: &[&str]) -> Credentials {
    let role = |arn: &&str| AssumeRole { role_arn: (*arn).into(), ..AssumeRole::default() };
    Credentials { source: None, assume_roles: roles.iter().map(role).collect() }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_rpc_refuses_what_is_not_listed_before_any_cloud_call() {
    let lists =
        ["--allow-cluster=demo, b", "--allow-region=eu-west-1", "--allow-role", ready::ROLE];
    let rig = Rig::start(&lists).await;
    let allowed = Scope { region: "eu-west-1".into(), ..scope().unwrap() };
    let with = |credentials| Scope { credentials: Some(credentials), ..allowed.clone() };
    let web = WebIdentity { role_arn: OTHER_ROLE.into(), token: ready::WEB_TOKEN.into() };
    let web = Credentials { source: Some(credentials::Source::WebIdentity(web)), ..chain(&[]) };

    for (scope, field) in [
        (Scope { cluster: "demo2".into(), ..allowed.clone() }, "cluster"),
        (Scope { region: "eu-west-2".into(), ..allowed.clone() }, "region"),
        // The driver's own region is us-east-1.
        (Scope { region: " ".into(), ..allowed.clone() }, "region"),
        (with(chain(&[OTHER_ROLE, ready::ROLE])), "credentials.assume_roles[0].role_arn"),
        (with(chain(&[ready::ROLE, OTHER_ROLE])), "credentials.assume_roles[1].role_arn"),
        (with(web), "credentials.web_identity.role_arn"),
    ] {
        let (scope, name, mut client) = (|| Some(scope.clone()), || "a".to_owned(), rig.client());
        let get = GetVmRequest { scope: scope(), name: name(), ..Default::default() };
        let delete = DeleteVmRequest { scope: scope(), name: name(), ..Default::default() };
        let update = UpdateVmTagsRequest { scope: scope(), name: name(), ..Default::default() };
        let validate = ValidateVmRequest { scope: scope(), name: name(), spec: create("a").spec };
        for result in [
            client.create_vm(CreateVmRequest { scope: scope(), ..create("a") }).await.map(drop),
            client.get_vm(get).await.map(drop),
            client
                .list_vms(ListVmsRequest { scope: scope(), ..Default::default() })
                .await
                .map(drop),
            client.delete_vm(delete).await.map(drop),
            client.update_vm_tags(update).await.map(drop),
            client.validate_vm(validate).await.map(drop),
            client.watch_vms(WatchVmsRequest { scope: scope() }).await.map(drop),
        ] {
            let error = fails(result, Reason::NotAllowed);
            assert_eq!(error.field(), format!("scope.{field}"));
            assert_eq!((error.code(), error.is_retryable()), (ErrorCode::Unauthorized, false));
        }
    }
    assert_eq!(fails(rig.list(None).await, Reason::InvalidRequest).field(), "scope.cluster");
    assert_eq!(rig.cloud.count("*"), 0);

    rig.list(Some(with(chain(&[&format!(" {}\n", ready::ROLE)])))).await.unwrap();
    rig.list(Some(Scope { cluster: "b".into(), ..allowed })).await.unwrap();
}
