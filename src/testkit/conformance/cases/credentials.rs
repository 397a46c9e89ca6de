use futures::future::try_join_all;

use super::prelude::*;
use crate::{
    testkit::{conformance::Outcome, mock::Role},
    v1::credentials::Source,
};

cases! {
    "credentials/own": "With no credentials in the scope, the driver uses its own." => own;
    "credentials/rotation":
        "The first call after a key is replaced is signed with the new one." => rotation;
    "credentials/never-shared":
        "A wrong secret fails, though the right one has just worked." => never_shared;
    "credentials/pasted": "Spaces and line ends around a pasted key are trimmed." => pasted;
    "credentials/role-assumed-once":
        "Many calls with one role make one AssumeRole." => role_assumed_once;
    "credentials/role-chain":
        "Roles are assumed in order, each with its external id." => role_chain;
    "credentials/role-denied":
        "A role that does not trust the caller is UNAUTHORIZED, until it does." => role_denied;
    "credentials/sts-throttled":
        "STS's throttling, a 400, is TRANSIENT and not UNAUTHORIZED." => sts_throttled;
    "credentials/session-expires":
        "A role's session that has expired is renewed." => session_expires;
    "credentials/web-identity":
        "Each exchange presents the web identity token of its own call." => web_identity;
}

/// Adds a role, and returns its ARN.
async fn role(lab: &Lab, change: impl FnOnce(&mut Role)) -> Verdict<String> {
    let arn = format!("arn:aws:iam::{}:role/{}", lab.account, fresh_id("conformance"));
    let mut role = Role::new(&arn);
    change(&mut role);
    lab.add(Resource::Role(role)).await.map(|()| arn)
}

/// `roles` are ARNs with their external ids.
fn assuming(lab: &Lab, roles: &[(&str, &str)]) -> Scope {
    let assume = |&(arn, id): &(&str, &str)| AssumeRole {
        role_arn: arn.into(),
        external_id: id.into(),
        ..AssumeRole::default()
    };
    let assume_roles = roles.iter().map(assume).collect();
    lab.scope_as(Credentials { assume_roles, ..access_key(&lab.key_id, ready::SECRET) })
}

async fn last_caller(lab: &Lab) -> Verdict<String> {
    Ok(present("a look-up", lab.calls("DescribeInstances").await?.pop())?.caller)
}

/// Checks that a listing in `scope` eventually shows a VM that was just added.
async fn lists(lab: &Lab, scope: Scope) -> Verdict {
    let ids = lab.seed(lab.seed_of(1, NAME)).await?;
    let request = ListVmsRequest { scope: Some(scope), ..lab.list_request() };
    same("the VMs", lab.retry_transient(|| lab.listed(request.clone())).await?, ids)
}

async fn own(lab: &Lab) -> Verdict {
    let ids = lab.seed(lab.seed_of(1, NAME)).await?;
    let scope = Some(Scope { credentials: None, ..lab.scope() });
    match lab.listed(ListVmsRequest { scope, ..lab.list_request() }).await {
        Err(refused) if refused.error().is_some_and(|it| it.code() == ErrorCode::Unauthorized) => {
            Err(Outcome::Skipped(
                "the driver has no credentials of its own for the mock cloud".into(),
            ))
        }
        answer => same("the VMs", answer?, ids),
    }
}

async fn rotation(lab: &Lab) -> Verdict {
    lab.launch().await?;
    lab.call(Rpc::List, lab.scope()).await?;
    let scope = lab.scope_as(access_key(&lab.other_key().await?, ready::SECRET));
    lab.cloud.remove(&lab.key_id).await?;
    for rpc in Rpc::ALL {
        lab.call(rpc, scope.clone()).await?;
    }
    lab.count_vms(1, 0).await.map(drop)
}

async fn never_shared(lab: &Lab) -> Verdict {
    lab.launch().await?;
    for rpc in Rpc::ALL {
        let scope = lab.scope_with_wrong_secret();
        lab.call(rpc, scope).await.fails(REJECTED)?;
    }
    lab.only_vm().await.map(drop)
}

async fn pasted(lab: &Lab) -> Verdict {
    let key = access_key(&format!(" {}\n", lab.key_id), &format!("{}\r\n", ready::SECRET));
    lists(lab, lab.scope_as(key)).await
}

async fn role_assumed_once(lab: &Lab) -> Verdict {
    let arn = role(lab, |_| {}).await?;
    let scope = assuming(lab, &[(&arn, "")]);
    try_join_all((0..5).map(|_| lab.call(Rpc::List, scope.clone()))).await?;
    for rpc in Rpc::ALL {
        lab.call(rpc, scope.clone()).await?;
    }
    same("who called EC2", last_caller(lab).await?, arn)?;
    same("AssumeRole calls", lab.calls("AssumeRole").await?.len(), 1)
}

async fn role_chain(lab: &Lab) -> Verdict {
    let outer = role(lab, |role| role.trusts = vec![lab.key_id.clone()]).await?;
    let guarded = |role: &mut Role| {
        (role.trusts, role.external_id) = (vec![outer.clone()], Some("our-external-id".into()));
    };
    let inner = role(lab, guarded).await?;
    lab.call(Rpc::List, assuming(lab, &[(&outer, ""), (&inner, "our-external-id")])).await?;
    same("who called EC2", &last_caller(lab).await?, &inner)?;
    let scope = assuming(lab, &[(&outer, ""), (&inner, "their-external-id")]);
    lab.call(Rpc::List, scope).await.fails(DENIED).map(drop)
}

async fn role_denied(lab: &Lab) -> Verdict {
    let arn = role(lab, |role| role.trusts = vec!["somebody else".into()]).await?;
    let scope = assuming(lab, &[(&arn, "")]);
    lab.call(Rpc::Create, scope.clone()).await.fails(DENIED.on("scope.credentials"))?;
    lab.add(Resource::role(&arn)).await?;
    lab.call(Rpc::Create, scope).await?;
    lab.only_vm().await.map(drop)
}

async fn sts_throttled(lab: &Lab) -> Verdict {
    let scope = assuming(lab, &[(&role(lab, |_| {}).await?, "")]);
    lab.inject(Fault::throttle("AssumeRole").forever()).await?;
    lab.call(Rpc::List, scope.clone()).await.fails(TRANSIENT)?;
    lab.cloud.clear_faults().await?;
    lists(lab, scope).await
}

async fn session_expires(lab: &Lab) -> Verdict {
    let scope = assuming(lab, &[(&role(lab, |_| {}).await?, "")]);
    lab.call(Rpc::List, scope.clone()).await?;
    lab.cloud.expire_sessions().await?;
    lists(lab, scope).await
}

async fn web_identity(lab: &Lab) -> Verdict {
    let (old, new) = (fresh_id("token"), fresh_id("token"));
    let arn = role(lab, |role| role.web_tokens = vec![old.clone()]).await?;
    let list = |token: &str| {
        let identity = WebIdentity { role_arn: arn.clone(), token: token.into() };
        let source = Some(Source::WebIdentity(identity));
        lab.call(Rpc::List, lab.scope_as(Credentials { source, ..Credentials::default() }))
    };
    list(&old).await?;
    lab.add(Resource::Role(Role { web_tokens: vec![new.clone()], ..Role::new(&arn) })).await?;
    lab.cloud.for_caller(&arn).expire_sessions().await?;
    lab.retry_transient(|| list(&new)).await?;
    list(&fresh_id("forged")).await.fails(REJECTED).map(drop)
}
