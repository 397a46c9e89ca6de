//! Keeps credentials out of user data, which every process on a VM can read.
//!
//! Whoever may write a Machine need not be allowed to read Secrets, and must not get at one by naming
//! it as user data.

use std::io::Read;

use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use vmdriver::{
    ControllerReason, Error,
    v1::{self, credentials::Source},
};

/// The keys of a Secret with AWS credentials, in lower case and without `aws`, `provider` or marks.
const CREDENTIAL_KEYS: [&str; 5] =
    ["accesskeyid", "secretaccesskey", "sessiontoken", "webidentitytoken", "externalid"];
/// How a file of credentials begins, and a word that it holds: AWS's profiles, and a kubeconfig.
const CREDENTIAL_FILES: [(&str, &str); 2] =
    [("[", "aws_secret_access_key"), ("apiVersion: v1", "client-key-data")];
/// A shorter value could be in the user data by chance.
const MIN_SECRET_BYTES: usize = 16;
/// No Secret is larger.
const MAX_UNPACKED_BYTES: u64 = 1 << 20;

/// Refuses a Secret that holds credentials as the source of user data, whichever key is asked for.
pub fn check_source(secret: &Secret) -> Result<(), Error> {
    // Kubernetes's own types are all for tokens, keys and passwords.
    let has_credential_type = secret.type_.as_ref().is_some_and(|it| it.contains("kubernetes.io/"));
    let mut entries = secret.data.iter().flatten();
    if has_credential_type
        || entries.any(|(key, value)| is_credential_key(key) || is_credential_file(&value.0))
    {
        return Err(refusal("the Secret that is named as user data holds credentials"));
    }
    Ok(())
}

/// Refuses user data that contains a copy of the credentials that would launch it.
pub(super) fn check_contents(user_data: &[u8], scope: &v1::Scope) -> Result<(), Error> {
    let secrets = match scope.credentials.as_ref().and_then(|it| it.source.as_ref()) {
        Some(Source::AccessKey(key)) => vec![&key.secret, &key.session_token],
        Some(Source::WebIdentity(identity)) => vec![&identity.token],
        None => return Ok(()),
    };
    let mut unpacked = Vec::new();
    let is_gzip =
        GzDecoder::new(user_data).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked).is_ok();
    let text = String::from_utf8_lossy(if is_gzip { &unpacked } else { user_data });
    if secrets
        .iter()
        .any(|secret| secret.len() >= MIN_SECRET_BYTES && text.contains(secret.as_str()))
    {
        return Err(refusal("the user data contains the machine's AWS credentials"));
    }
    Ok(())
}

fn is_credential_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['_', '-', '.'], "");
    CREDENTIAL_KEYS.contains(&key.trim_start_matches("aws").trim_start_matches("provider"))
}

fn is_credential_file(value: &[u8]) -> bool {
    let text = String::from_utf8_lossy(value);
    CREDENTIAL_FILES
        .iter()
        .any(|(start, word)| text.trim_start().starts_with(start) && text.contains(word))
}

fn refusal(message: &str) -> Error {
    ControllerReason::UserDataHoldsCredentials.error(message).with_field("spec.user_data")
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, read::GzEncoder};
    use k8s_openapi::ByteString;

    use super::*;

    fn is_refused(secret_type: &str, key: &str, value: &str) -> bool {
        let data = [(key.to_owned(), ByteString(value.into()))].into();
        let secret =
            Secret { type_: Some(secret_type.to_owned()), data: Some(data), ..Secret::default() };
        check_source(&secret).is_err()
    }

    #[test]
    fn each_kind_of_credentials_secret_is_refused() {
        for key in [
            "secretAccessKey",
            "AWS_SECRET_ACCESS_KEY",
            "providerSecretAccessKey",
            "webIdentityToken",
        ] {
            assert!(is_refused("Opaque", key, "x"), "{key}");
        }
        assert!(is_refused("Opaque", "credentials", "[default]\naws_secret_access_key = x"));
        assert!(is_refused(
            "cluster.x-k8s.io/secret",
            "value",
            "apiVersion: v1\nusers:\n  client-key-data: x"
        ));
        assert!(is_refused("kubernetes.io/service-account-token", "token", "x"));
        assert!(is_refused("kubernetes.io/tls", "tls.key", "x"));
    }

    #[test]
    fn ordinary_user_data_is_accepted() {
        assert!(!is_refused("Opaque", "userData", "#!/bin/sh\nunset aws_secret_access_key"));
        assert!(!is_refused("Opaque", "userData", "[settings.kubernetes]\nbootstrap-token = 'x'"));
        assert!(!is_refused("cluster.x-k8s.io/secret", "value", "#cloud-config\n"));
    }

    #[test]
    fn a_copy_of_the_key_is_found_in_compressed_user_data_too() {
        let key = v1::AccessKey { secret: "a-long-enough-secret".into(), ..Default::default() };
        let credentials =
            v1::Credentials { source: Some(Source::AccessKey(key)), ..Default::default() };
        let scope = v1::Scope { credentials: Some(credentials), ..Default::default() };
        let plain = b"export KEY=a-long-enough-secret".repeat(9);
        let mut packed = Vec::new();
        GzEncoder::new(&plain[..], Compression::best()).read_to_end(&mut packed).unwrap();
        assert!(check_contents(&plain, &scope).is_err());
        assert!(check_contents(&packed, &scope).is_err());
        assert!(check_contents(b"export KEY=another", &scope).is_ok());
    }
}
