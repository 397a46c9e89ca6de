//! The steps of one call: latency, signature, scripted fault, action, log and reply.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};

use crate::testkit::mock::{
    Call, Cloud, Effect, Fault, World,
    protocol::{Params, Refusal, Service},
    services::{ec2, incoming::Incoming, ssm, sts},
    state::{Caller, Rejection, Signature, throttle},
};

enum Outcome {
    Done(String),
    Refused(Refusal),
    Raw(u16, String),
    Disconnected,
}

impl Cloud {
    /// Answers one request to EC2, SSM or STS. `None` stands for a connection that closes instead.
    pub(super) async fn answer(&self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        // AWS finishes a request even if its sender hangs up.
        tokio::spawn(self.clone().exchange(request)).await.ok()?
    }

    async fn exchange(self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let (service, params) = decode(&request);
        let (call, fault, latency) = {
            let mut world = self.world();
            let call = world.receive(&request, service, params, self.clock.timestamp());
            let fault = match call.rejection {
                None => world.faults.strike_call(&call.params, &call.caller),
                Some(_) => None,
            };
            let latency = world.settings_for(&call.caller.origin).latency;
            (call, fault, latency)
        };

        let (mut inward, mut outward) = (latency / 2, latency / 2);
        if let Some(Fault { effect: Effect::Delay(delay), after_acting, .. }) = fault {
            let leg = if after_acting { &mut outward } else { &mut inward };
            *leg = leg.saturating_add(delay);
        }
        pause(inward).await;
        let outcome = self.world().handle(&call, fault, self.clock.timestamp());
        pause(outward).await;
        outcome.into_response(&call, self.clock.timestamp())
    }
}

/// All services share one endpoint, so a request's own form tells which one it is for.
fn decode(request: &Request<Bytes>) -> (Service, Params) {
    let target = request.headers().get("x-amz-target").and_then(|it| it.to_str().ok());
    if let Some(action) = target.and_then(|it| it.strip_prefix(ssm::TARGET)) {
        return (Service::Ssm, Params::from_json(action, request.body()));
    }
    let params = Params::decode(request.uri().query().unwrap_or("").as_bytes(), request.body());
    let for_sts = params.form().get("Version") == Some(sts::VERSION);
    (if for_sts { Service::Sts } else { Service::Ec2 }, params)
}

/// Even a sleep of no length waits for the timer's next tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

impl World {
    fn receive(
        &mut self,
        request: &Request<Bytes>,
        service: Service,
        params: Params,
        now: Timestamp,
    ) -> Incoming {
        let form = params.form();
        let signature = Signature::of(request);
        let (caller, rejection) = match &signature {
            _ if service == Service::Sts && params.action() == sts::WEB_IDENTITY => {
                let role = clip(form.get("RoleArn").unwrap_or(""));
                (Caller { principal: role.clone(), origin: role, ..Caller::default() }, None)
            }
            Some(signature) => (
                self.sessions.holder(&clip(signature.key_id)),
                signature.verify(request, service, &self.account, &self.sessions, now).err(),
            ),
            None => (Caller::default(), Some(Rejection::Unsigned)),
        };
        let region = clip(signature.map_or("", |signature| signature.region));
        let id = format!("{:032x}", self.rng.u128(..));
        let request_id = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        Incoming { service, params, region, caller, request_id, rejection }
    }

    fn handle(&mut self, call: &Incoming, fault: Option<Fault>, now: Timestamp) -> Outcome {
        let after_acting = fault.as_ref().is_some_and(|fault| fault.after_acting);
        let effect = fault.map(|fault| fault.effect);
        if !after_acting && matches!(effect, Some(Effect::Error { .. })) {
            ec2::note_refusal(self, call, now);
        }
        let (outcome, acted) = match effect.and_then(|effect| Outcome::scripted(effect, call)) {
            Some(scripted) => (scripted, after_acting && self.act(call, now).is_ok()),
            None => match self.act(call, now) {
                Ok(body) => (Outcome::Done(body), true),
                Err(refusal) => (Outcome::Refused(refusal), false),
            },
        };
        let entry = Call {
            time: now,
            action: clip(call.params.action()),
            region: call.region.clone(),
            key_id: call.caller.key_id.clone(),
            caller: call.caller.principal.clone(),
            origin: call.caller.origin.clone(),
            parameters: BTreeMap::new(),
            outcome: outcome.name().to_owned(),
            acted,
        };
        self.calls.push(entry, call.params.record());
        outcome
    }

    fn act(&mut self, call: &Incoming, now: Timestamp) -> Result<String, Refusal> {
        match (call.rejection, call.service) {
            (Some(rejection), service) => Err(rejection.refusal(service)),
            (None, Service::Ec2) => ec2::act(self, call, now),
            (None, Service::Sts) => sts::act(self, call, now),
            (None, Service::Ssm) => ssm::act(self, call, now),
        }
    }
}

/// Bounds a name that a client chose and the log keeps.
fn clip(name: &str) -> String {
    name.chars().take(256).collect()
}

impl Outcome {
    fn scripted(effect: Effect, call: &Incoming) -> Option<Self> {
        match effect {
            Effect::Error { status, code, message } => {
                Some(Self::Refused(Refusal { status, code, message }))
            }
            Effect::Throttle => {
                Some(Self::Refused(throttle::refusal(call.service, call.params.action())))
            }
            Effect::Raw { status, body } => Some(Self::Raw(status, body)),
            Effect::Disconnect => Some(Self::Disconnected),
            Effect::Delay(_) | Effect::Kill { .. } => None,
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Done(_) => "ok",
            Self::Refused(refusal) => &refusal.code,
            Self::Raw(..) => "raw",
            Self::Disconnected => "disconnected",
        }
    }

    fn into_response(self, call: &Incoming, now: Timestamp) -> Option<Response<Bytes>> {
        let from_aws = !matches!(self, Self::Raw(..));
        let (status, body) = match self {
            Self::Done(body) => (200, body),
            Self::Refused(it) => (it.status, call.service.error(&it, &call.request_id)),
            Self::Raw(status, body) => (status, body),
            Self::Disconnected => return None,
        };
        let mut response = Response::new(Bytes::from(body));
        *response.status_mut() = StatusCode::from_u16(status).ok()?;
        let headers = response.headers_mut();
        // SDKs correct their signing time by this header, so it follows the cloud's clock.
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now).ok()?;
        headers.insert("date", date.parse().ok()?);
        if from_aws {
            headers.insert("content-type", HeaderValue::from_static(call.service.content_type()));
            headers.insert("x-amzn-requestid", call.request_id.parse().ok()?);
        }
        Some(response)
    }
}
