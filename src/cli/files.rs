//! Files that the command line names.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{Error, manifest::MAX_FILE_BYTES, v1};

/// Standard input can be read only once. A second reader would see an empty file.
static STDIN_WAS_READ: AtomicBool = AtomicBool::new(false);

/// Reads the file that `flag` names, or standard input for `-`, up to a size limit.
pub fn read(flag: &str, path: &Path) -> Result<Vec<u8>, Error> {
    let limit = MAX_FILE_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    let read = if path == "-" {
        if STDIN_WAS_READ.swap(true, Relaxed) {
            return Err(Error::invalid(flag, "only one flag can read standard input"));
        }
        io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    // A user may pass the secret itself by mistake, so a secret file's path is never shown.
    let shown = if is_secret(flag) { "the file".to_owned() } else { name(path) };
    match read {
        Ok(size) if size <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Error::invalid(
            flag,
            format_args!("{shown} is larger than {} MiB", MAX_FILE_BYTES >> 20),
        )),
        Err(error) => Err(Error::invalid(flag, format_args!("cannot read {shown}: {error}"))),
    }
}

fn is_secret(flag: &str) -> bool {
    ["--credentials", "--client-key", "--user-data"].contains(&flag)
}

/// Reads a file with `parse`, and puts the file's name in front of any error.
pub fn parse<T>(
    flag: &str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    parse(&read(flag, path)?).map_err(|error| {
        let message = format!("{}: {}", name(path), error.message());
        Error::from(v1::Error { message, field: flag.to_owned(), ..error.into() })
    })
}

fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}
