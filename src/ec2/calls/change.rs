//! Changes to a VM or its parts, which EC2 may not know yet although one of its replies named them.

use aws_sdk_ec2::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
};
use tokio::time::Instant;

use super::Ec2;
use crate::{
    Error, Reason,
    ec2::{action::Action, session::resends::Resends},
};

impl Ec2 {
    /// Sends a change that is safe to repeat, to resources that EC2 itself has just named. "Not
    /// found" can then only be lag, so it is resent, and in the end is `VmNotVisible`.
    pub(super) async fn change<T, E, F>(
        &self,
        action: Action,
        deadline: Instant,
        request: impl Fn(&Client) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let mut resends = Resends::until(deadline);
        loop {
            let Err(error) = self.session.call(action, deadline, &request).await else {
                return Ok(());
            };
            let Some(said) = error.cloud().filter(|said| said.code.ends_with(".NotFound")) else {
                return Err(error);
            };
            let message = "EC2 does not show the new VM, or one of its parts, yet";
            let lag = Error::new(Reason::VmNotVisible, message).with_cloud(said.clone());
            resends.after_if(true, lag.with_outcome_unknown(error.outcome_unknown())).await?;
        }
    }
}
