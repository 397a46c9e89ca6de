//! Who is calling: Signature Version 4, and the temporary credentials that STS has issued.

use std::collections::{BTreeMap, VecDeque};

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use bytes::Bytes;
use http::Request;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use sha2::{Digest, Sha256};

use super::account::Account;
use crate::testkit::mock::{
    protocol::{Refusal, Service},
    ready::ACCOUNT,
};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(15);
const MAX_SESSIONS: usize = 10_000;

#[derive(Clone, Default)]
pub(crate) struct Caller {
    pub key_id: String,
    /// Whose permissions count: the key id, or the ARN of the role that was assumed.
    pub principal: String,
    /// The key id, or the web identity's role, that the caller's chain of roles starts from.
    pub origin: String,
    pub arn: String,
}

pub(crate) struct Session {
    pub caller: Caller,
    pub secret: String,
    pub token: String,
    pub expires: Timestamp,
}

#[derive(Default)]
pub(crate) struct Sessions {
    by_key: BTreeMap<String, Session>,
    oldest_first: VecDeque<String>,
}

/// The parts of an `Authorization` header.
pub(crate) struct Signature<'a> {
    pub key_id: &'a str,
    pub region: &'a str,
    service: &'a str,
    scope: &'a str,
    headers: &'a str,
    digest: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) enum Rejection {
    Unsigned,
    UnknownKey,
    WrongSignature,
    ClockSkew,
    SessionExpired,
}

impl Caller {
    pub fn user(key_id: &str) -> Self {
        let arn = format!("arn:aws:iam::{ACCOUNT}:user/mock");
        Self { key_id: key_id.into(), principal: key_id.into(), origin: key_id.into(), arn }
    }

    pub fn is_role(&self) -> bool {
        self.principal != self.key_id
    }

    pub fn is_or_came_from(&self, name: &str) -> bool {
        [&self.key_id, &self.principal, &self.origin].into_iter().any(|own| own == name)
    }
}

impl Sessions {
    pub fn insert(&mut self, session: Session) {
        self.oldest_first.push_back(session.caller.key_id.clone());
        self.by_key.insert(session.caller.key_id.clone(), session);
        if self.oldest_first.len() > MAX_SESSIONS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.by_key.remove(&oldest);
        }
    }

    pub fn expire(&mut self, caller: Option<&str>, now: Timestamp) {
        for session in self.by_key.values_mut() {
            if caller.is_none_or(|name| session.caller.is_or_came_from(name)) {
                session.expires = now;
            }
        }
    }

    /// Who the key belongs to, whether or not the call proves it.
    pub fn holder(&self, key_id: &str) -> Caller {
        self.by_key.get(key_id).map_or_else(|| Caller::user(key_id), |it| it.caller.clone())
    }
}

fn header<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

impl<'a> Signature<'a> {
    pub fn of(request: &'a Request<Bytes>) -> Option<Self> {
        let fields = header(request, "authorization")?.strip_prefix(ALGORITHM)?;
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let (key_id, scope) = field("Credential=")?.split_once('/')?;
        let [_date, region, service, "aws4_request"] = scope.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (headers, digest) = (field("SignedHeaders=")?, field("Signature=")?);
        Some(Self { key_id, region, service, scope, headers, digest })
    }

    pub fn verify(
        &self,
        request: &Request<Bytes>,
        service: Service,
        account: &Account,
        sessions: &Sessions,
        now: Timestamp,
    ) -> Result<(), Rejection> {
        let token = header(request, "x-amz-security-token");
        let session = sessions.by_key.get(self.key_id);
        let secret = match (session, account.resources.keys.get(self.key_id)) {
            (Some(session), _)
                if token == Some(&session.token)
                    && account.resources.roles.contains_key(&session.caller.principal) =>
            {
                &session.secret
            }
            (None, Some(key)) if token.is_none() => &key.secret,
            _ => return Err(Rejection::UnknownKey),
        };

        let date = header(request, "x-amz-date").ok_or(Rejection::Unsigned)?;
        let signed_at = DateTime::strptime("%Y%m%dT%H%M%SZ", date)
            .and_then(|time| Offset::UTC.to_timestamp(time))
            .map_err(|_| Rejection::Unsigned)?;
        let hash = hex::encode(Sha256::digest(self.canonical_request(request)));
        let text = format!("{ALGORITHM}\n{date}\n{}\n{hash}", self.scope);
        if now.duration_since(signed_at).abs() > MAX_SKEW {
            return Err(Rejection::ClockSkew);
        }
        let key = generate_signing_key(secret, signed_at.into(), self.region, self.service);
        if self.service != service.name()
            || calculate_signature(key, text.as_bytes()) != self.digest
        {
            return Err(Rejection::WrongSignature);
        }
        match session {
            Some(session) if session.expires <= now => Err(Rejection::SessionExpired),
            _ => Ok(()),
        }
    }

    fn canonical_request(&self, request: &Request<Bytes>) -> String {
        let uri = request.uri();
        let pairs = uri.query().unwrap_or("").split('&').filter(|pair| !pair.is_empty());
        let mut query: Vec<_> = pairs.map(|it| it.split_once('=').unwrap_or((it, ""))).collect();
        query.sort_unstable();
        let query: Vec<_> = query.iter().map(|(name, value)| format!("{name}={value}")).collect();

        let mut text = format!("{}\n{}\n{}\n", request.method(), uri.path(), query.join("&"));
        for name in self.headers.split(';') {
            // A request that never crossed a socket has its host in the URI alone.
            let host = if name == "host" { uri.authority().map(|it| it.as_str()) } else { None };
            let words = header(request, name).or(host).unwrap_or("").split_whitespace();
            text += &format!("{name}:{}\n", words.collect::<Vec<_>>().join(" "));
        }
        text + &format!("\n{}\n{}", self.headers, hex::encode(Sha256::digest(request.body())))
    }
}

impl Rejection {
    pub fn refusal(self, service: Service) -> Refusal {
        const BAD_TOKEN: &str = "The security token included in the request is invalid.";
        const BAD_SIGNATURE: &str =
            "The request signature we calculated does not match the signature you provided.";
        const EXPIRED: &str = "The security token included in the request is expired";
        const UNSIGNED: &str = "Request is missing Authentication Token";
        let (status, code, message) = match (service, self) {
            (Service::Ec2, Self::SessionExpired) => (400, "RequestExpired", "Request has expired."),
            (Service::Ec2, _) => {
                (401, "AuthFailure", "AWS was not able to validate the provided access credentials")
            }
            (Service::Sts, Self::Unsigned) => (403, "MissingAuthenticationToken", UNSIGNED),
            (Service::Sts, Self::UnknownKey) => (403, "InvalidClientTokenId", BAD_TOKEN),
            (Service::Sts, Self::WrongSignature) => (403, "SignatureDoesNotMatch", BAD_SIGNATURE),
            (Service::Sts, Self::ClockSkew) => (403, "SignatureDoesNotMatch", "Signature expired"),
            (Service::Sts, Self::SessionExpired) => (403, "ExpiredToken", EXPIRED),
            (Service::Ssm, Self::Unsigned) => {
                (400, "MissingAuthenticationTokenException", UNSIGNED)
            }
            (Service::Ssm, Self::UnknownKey) => (400, "UnrecognizedClientException", BAD_TOKEN),
            (Service::Ssm, Self::WrongSignature) => {
                (400, "InvalidSignatureException", BAD_SIGNATURE)
            }
            (Service::Ssm, Self::ClockSkew) => {
                (400, "InvalidSignatureException", "Signature expired")
            }
            (Service::Ssm, Self::SessionExpired) => (400, "ExpiredTokenException", EXPIRED),
        };
        Refusal::new(status, code, message)
    }
}
