//! Keeps at hand what each autoscaled pool would launch.
//!
//! The autoscaler asks for a pool's template in every loop, and waits five seconds at most. So the
//! driver is asked ahead of time, and no call waits for EC2.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use vmdriver::{Error, Reason, client::Client, v1};

use super::group::size_limits;
use crate::{
    pools::api::MachinePool,
    runtime::{
        api_server::{Key, brief},
        cache::Cache,
    },
    vm::{
        lifecycle::with_pinned,
        secrets::{Account, Secrets},
    },
};

const RECHECK: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(30);
const CALL_LIMIT: Duration = Duration::from_secs(15);

pub type Candidates = Result<Arc<[v1::Candidate]>, Error>;

pub struct LookUps {
    driver: Client,
    secrets: Secrets,
    pools: Cache<MachinePool>,
    /// By the pool's name.
    answers: Mutex<HashMap<String, Answer>>,
    pool_changed: Notify,
}

/// All of a pool that decides its candidates.
#[derive(PartialEq)]
struct Question {
    account: Account,
    /// It has no scope, so that no credentials are kept here.
    request: Result<v1::ResolveSpecRequest, Error>,
}

struct Answer {
    question: Question,
    candidates: Candidates,
    ask_again_at: Instant,
}

impl LookUps {
    pub fn new(driver: Client, secrets: Secrets, pools: Cache<MachinePool>) -> Self {
        let (answers, pool_changed) = Default::default();
        Self { driver: driver.with_timeout(CALL_LIMIT), secrets, pools, answers, pool_changed }
    }

    /// `None` until the pool's current template has been looked up.
    pub fn candidates(&self, pool: &MachinePool) -> Option<Candidates> {
        let (question, answers) = (Question::of(pool), self.answers.lock());
        let answer = answers.get(&pool.name_any()).filter(|answer| answer.question == question)?;
        Some(answer.candidates.clone())
    }

    pub fn wake(&self) {
        self.pool_changed.notify_one();
    }

    pub async fn keep_fresh(&self) -> Infallible {
        loop {
            let mut pools = self.pools.all();
            pools.retain(|pool| size_limits(pool).is_some());
            self.answers.lock().retain(|name, _| pools.iter().any(|pool| pool.name_any() == *name));
            self.secrets.contents.forget_all_deleted();
            join_all(pools.iter().map(|pool| self.refresh(pool))).await;
            // Either a pool has changed, or an answer may have become due.
            let _ = timeout(RETRY, self.pool_changed.notified()).await;
        }
    }

    async fn refresh(&self, pool: &MachinePool) {
        let question = Question::of(pool);
        let known = match self.answers.lock().get(&pool.name_any()) {
            Some(answer) if answer.question != question => None,
            Some(answer) if Instant::now() < answer.ask_again_at => return,
            Some(answer) => answer.candidates.clone().ok(),
            None => None,
        };
        let found = self.ask(&question).await;
        let ask_again_at = Instant::now() + if found.is_ok() { RECHECK } else { RETRY };
        // After a failure the last answer stays, since a passing fault must not stop a scale-up.
        let candidates = found.or_else(|error| known.ok_or(error));
        self.answers.lock().insert(pool.name_any(), Answer { question, candidates, ask_again_at });
    }

    async fn ask(&self, question: &Question) -> Candidates {
        let Question { account, request } = question;
        if let Some(name) = &account.secret {
            let secret = Key::new(&account.namespace, name);
            self.secrets.contents.load(&secret).await.map_err(|error| {
                let message = format!("cannot read the Secret {name}: {}", brief(&error));
                Error::new(Reason::CredentialSourceUnavailable, message)
            })?;
        }
        let scope = Some(self.secrets.scope(account)?);
        let request = v1::ResolveSpecRequest { scope, ..request.clone()? };
        Ok(self.driver.resolve_spec(request).await?.candidates.into())
    }
}

impl Question {
    fn of(pool: &MachinePool) -> Self {
        Self { account: pool.account(), request: request(pool) }
    }
}

fn request(pool: &MachinePool) -> Result<v1::ResolveSpecRequest, Error> {
    let template = &pool.spec.template.spec;
    let stored = pool.status.as_ref().and_then(|status| status.images.as_ref());
    let pinned = stored.map_or(&template.pinned_images, |images| &images.pinned);
    Ok(v1::ResolveSpecRequest {
        spec: Some(template.vm.to_proto()?),
        choices: template.choices()?.map(|choices| with_pinned(choices, pinned)),
        ..v1::ResolveSpecRequest::default()
    })
}
