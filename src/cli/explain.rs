//! `vmdriver explain`

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use super::{
    files,
    output::Output,
    render::{self, Level},
};
use crate::{Error, manifest, tools::explain::explain};

#[derive(clap::Args)]
pub struct Args {
    /// An AWS error code, a reason that vmdriver or its controller shows, an AWS error as another program printed it, or a boot log [default: standard input]
    text: Vec<String>,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let mut text = args.text.join(" ");
    if args.text.is_empty() || text == "-" {
        if io::stdin().is_terminal() {
            output.note("paste the error or the boot log, then press Enter and Ctrl-D");
        }
        let bytes = files::read("text", Path::new("-"))?;
        text = manifest::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    }
    let meaning = explain(&text).map_err(|error| error.with_field("TEXT"))?;
    output
        .answer("Error", meaning.as_proto(), || render::error(Level::Meaning, meaning.as_proto()));
    Ok(())
}
