//! The flags that turn the server on.

use std::{io, path::PathBuf};

use vmdriver::process::transport::{Address, tls::TlsFiles};

const HEADING: &str = "Autoscaling";

#[derive(Debug, clap::Args)]
pub struct AutoscalerOptions {
    /// Serve cluster-autoscaler's externalgrpc contract on this HOST:PORT. Beyond loopback it needs
    /// the three TLS files
    #[arg(long, env = "VMDRIVER_AUTOSCALER_LISTEN", value_name = "ADDR", help_heading = HEADING)]
    autoscaler_listen: Option<Address>,

    /// The server's certificate chain, in PEM. The three TLS files are read again when renewed
    #[arg(long, env = "VMDRIVER_AUTOSCALER_TLS_CERT", value_name = "FILE", help_heading = HEADING)]
    #[arg(requires_all = ["autoscaler_listen", "autoscaler_tls_key", "autoscaler_tls_client_ca"])]
    autoscaler_tls_cert: Option<PathBuf>,

    /// The server's private key, in PEM
    #[arg(long, env = "VMDRIVER_AUTOSCALER_TLS_KEY", value_name = "FILE", help_heading = HEADING)]
    #[arg(requires = "autoscaler_tls_cert")]
    autoscaler_tls_key: Option<PathBuf>,

    /// The authorities whose certificates admit an autoscaler, in PEM
    #[arg(long, env = "VMDRIVER_AUTOSCALER_TLS_CLIENT_CA", value_name = "FILE")]
    #[arg(requires = "autoscaler_tls_cert", help_heading = HEADING)]
    autoscaler_tls_client_ca: Option<PathBuf>,
}

impl AutoscalerOptions {
    /// Where to listen, if at all, and with which TLS files.
    pub(super) fn endpoint(&self) -> io::Result<Option<(&Address, Option<TlsFiles>)>> {
        let Some(address) = &self.autoscaler_listen else { return Ok(None) };
        let tls_files = self.tls_files();
        if tls_files.is_none() && !address.is_local() {
            return Err(io::Error::other(format!(
                "--autoscaler-listen={address} is beyond loopback, where whoever reaches it could \
                 add and remove machines: give --autoscaler-tls-cert, --autoscaler-tls-key and \
                 --autoscaler-tls-client-ca for mutual TLS"
            )));
        }
        Ok(Some((address, tls_files)))
    }

    fn tls_files(&self) -> Option<TlsFiles> {
        Some(TlsFiles {
            cert: self.autoscaler_tls_cert.clone()?,
            key: self.autoscaler_tls_key.clone()?,
            client_ca: self.autoscaler_tls_client_ca.clone()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: AutoscalerOptions,
    }

    fn is_accepted(flags: &[&str]) -> bool {
        let parsed = Flags::try_parse_from(["controller"].iter().chain(flags));
        parsed.is_ok_and(|flags| flags.options.endpoint().is_ok())
    }

    #[test]
    fn beyond_loopback_it_takes_all_three_tls_files() {
        let flags = [
            "--autoscaler-listen=[::]:8086",
            "--autoscaler-tls-cert=a",
            "--autoscaler-tls-key=b",
            "--autoscaler-tls-client-ca=c",
        ];
        assert!(is_accepted(&flags) && is_accepted(&["--autoscaler-listen=127.0.0.1:8086"]));
        assert!(!is_accepted(&flags[..1]));
        for missing in 0..flags.len() {
            let mut others = flags.to_vec();
            others.remove(missing);
            assert!(!is_accepted(&others), "{others:?}");
        }
    }
}
