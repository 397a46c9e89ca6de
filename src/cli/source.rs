//! The file that a command reads its spec from, and the choice of one object among manifests.

use std::{collections::BTreeMap, env, path::PathBuf};

use super::{files, output::Output, target::not_empty};
use crate::{
    Error, Reason,
    manifest::{Conversion, Gap, Note},
};

#[derive(clap::Args)]
pub struct Source {
    /// A spec or a CreateVmRequest in YAML or JSON, a Machine or MachinePool, or Gardener or Cluster API manifests; - for standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Which of the file's manifests to use: its name, the end of its name, or its number from 1
    #[arg(long, value_name = "NAME", value_parser = not_empty)]
    pub template: Option<String>,
    /// A value for ${NAME} in a manifest; NAME alone takes it from the environment. May be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub var: Vec<String>,
    /// Go on without the parts of a manifest that cannot be carried over
    #[arg(long)]
    allow_partial: bool,
}

/// A flag that would fill a gap in a manifest.
#[derive(Clone, Copy)]
pub struct GapFlag {
    pub name: &'static str,
    pub is_given: bool,
}

impl Source {
    pub fn parse<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T, Error>) -> Result<T, Error> {
        files::parse("--file", &self.file, parse)
    }

    pub fn variables(&self) -> Result<BTreeMap<String, String>, Error> {
        let pair = |given: &String| match given.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => env::var(given).map(|value| (given.clone(), value)).map_err(|_| {
                Error::invalid("--var", format_args!("{given} is not in the environment"))
            }),
        };
        self.var.iter().map(pair).collect()
    }

    /// The index of the object that `--template` names, or of the only one. A control plane's
    /// template is never chosen unless it is named.
    pub fn choose(&self, all: &[Conversion]) -> Result<usize, Error> {
        let wanted = self.template.as_deref().unwrap_or_default();
        let indices = 0..all.len();
        let is_named = |&index: &usize| !wanted.is_empty() && all[index].name == wanted;
        let mut found: Vec<_> = indices.clone().filter(is_named).collect();
        if found.is_empty() {
            let fits = |&index: &usize| {
                wanted.parse() == Ok(index + 1) || all[index].name.ends_with(wanted)
            };
            found.extend(indices.filter(fits));
        }
        if let [index] = found[..] {
            if let (None, Some(why)) = (&self.template, &all[index].not_for_workers) {
                let name = &all[index].name;
                let problem = format_args!("the only template, {name}, is not for workers: {why}");
                return Err(Error::invalid("--file", problem).with_remedy(
                    "Write the workers as a spec or an AWSMachineTemplate. To use this template all the same, name it with --template.",
                ));
            }
            return Ok(index);
        }
        let names = all.iter().zip(1..).map(|(it, number)| format!("{} ({number})", it.name));
        let names = names.collect::<Vec<_>>().join(", ");
        Err(Error::invalid("--template", format_args!("choose one of {names}")))
    }

    /// Prints the conversion's notes, except those that a flag has resolved. Fails with `refusal`
    /// if a blocking note remains.
    pub fn settle(
        &self,
        notes: &[Note],
        flag_for: impl Fn(Gap) -> Option<GapFlag>,
        refusal: &str,
        output: &Output,
    ) -> Result<(), Error> {
        let mut blocking = Vec::new();
        for note in notes {
            let text = format!("{}: {}", note.path, note.message);
            match note.gap.and_then(&flag_for) {
                Some(flag) if flag.is_given => continue,
                _ if !note.blocking => output.note(&text),
                Some(flag) => output.warn(&format!("{text} (see {})", flag.name)),
                None => output.warn(&text),
            }
            blocking.extend(note.blocking.then_some(note.path.as_str()));
        }
        if blocking.is_empty() || self.allow_partial {
            return Ok(());
        }
        let remedy = "Settle each warning in the file, with --var or with the flag that it names, or go on without those parts with --allow-partial.";
        let message = format!("{refusal}: {}", blocking.join(", "));
        Err(Error::new(Reason::InvalidManifest, message).with_field("--file").with_remedy(remedy))
    }
}
