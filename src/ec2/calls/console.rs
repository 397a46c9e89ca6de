//! A VM's serial console. Its text may hold secrets, so no error here quotes any of it.

use aws_sdk_ec2::Client;
use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::time::Instant;

use super::Ec2;
use crate::{
    Error, Reason,
    ec2::{action::Action, instance::unreadable},
    v1::ErrorCode,
};

const ACTION: Action = Action::GetConsoleOutput;
/// EC2 gives the last 64 KB. If a reply holds far more, only its end is kept.
const MAX_BYTES: usize = 256 << 10;

impl Ec2 {
    /// The end of the console, which is empty if EC2 has none yet.
    ///
    /// Only a Nitro VM's console can be read live. For other VMs and for stopped ones, EC2 returns
    /// the last copy that it saved.
    pub async fn console(&self, id: &str, deadline: Instant) -> Result<Vec<u8>, Error> {
        match self.read_console(id, true, deadline).await {
            Ok(live) if !live.is_empty() => Ok(live),
            Err(error) if !refuses_live_reading(&error) => Err(error),
            _ => self.read_console(id, false, deadline).await,
        }
    }

    async fn read_console(
        &self,
        id: &str,
        live: bool,
        deadline: Instant,
    ) -> Result<Vec<u8>, Error> {
        let request = |client: &Client| {
            client.get_console_output().instance_id(id).set_latest(live.then_some(true)).send()
        };
        let mut encoded = match self.session.call(ACTION, deadline, request).await {
            Ok(reply) => reply.output.unwrap_or_default(),
            // One of EC2's servers can show a new VM that another has not heard of.
            Err(error) if error.is(Reason::VmNotVisible) => String::new(),
            Err(error) => return Err(error),
        };
        encoded.retain(|c| !c.is_ascii_whitespace());
        let text = BASE64_STANDARD.decode(encoded);
        let text = text.map_err(|_| unreadable(ACTION, "a console that is not base64"))?;
        let is_blank = text.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0);
        Ok(if is_blank { Vec::new() } else { text[text.len().saturating_sub(MAX_BYTES)..].into() })
    }
}

fn refuses_live_reading(error: &Error) -> bool {
    matches!(error.code(), ErrorCode::InvalidParameter | ErrorCode::FailedDependency)
        || error.is(Reason::IncorrectState)
}
