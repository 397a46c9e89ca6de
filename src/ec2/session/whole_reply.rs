//! Fails a reply that is cut off.
//!
//! The SDK takes the end of its input for the end of a list, so half a reply would read as "no VM".

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::AfterDeserializationInterceptorContextRef,
    },
    error::BoxError,
};

#[derive(Debug)]
pub(in crate::ec2) struct WholeReply;

impl Intercept for WholeReply {
    fn name(&self) -> &'static str {
        "WholeReply"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let reply = context.response();
        // A body that could not be read has an error already, which says why.
        if reply.body().bytes().is_none() && context.output_or_error().is_err() {
            return Ok(());
        }
        if reply.status().is_success() && !reply.body().bytes().is_some_and(closes_its_root) {
            return Err("the reply is cut off".into());
        }
        Ok(())
    }
}

/// EC2 names the root of each reply `<Action>Response`, and no other element has such a name.
fn closes_its_root(body: &[u8]) -> bool {
    let last_tag = body.rsplit(|&byte| byte == b'<').next().unwrap_or_default().trim_ascii_end();
    match last_tag {
        [b'/', name @ .., b'>'] => name.trim_ascii_end().ends_with(b"Response"),
        [tag @ .., b'/', b'>'] => tag
            .split(u8::is_ascii_whitespace)
            .next()
            .is_some_and(|name| name.ends_with(b"Response")),
        _ => false,
    }
}
