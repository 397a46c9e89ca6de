//! Compiles the gRPC contract with protox, so that a build needs no protoc, and finds where the commit
//! is recorded, for src/version.rs.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

/// Messages that hold secrets. prost's `Debug` ignores `debug_redact`, so `v1.rs` has theirs.
const REDACTED: [&str; 6] = [
    ".vmdriver.v1.AccessKey",
    ".vmdriver.v1.AssumeRole",
    ".vmdriver.v1.ConvertSpecsRequest",
    ".vmdriver.v1.DiagnoseVmResponse",
    ".vmdriver.v1.VmSpec",
    ".vmdriver.v1.WebIdentity",
];

/// Each imports the other files that it needs.
const SERVICES: [&str; 3] =
    ["vmdriver/v1/driver.proto", "vmdriver/v1/choices.proto", "vmdriver/v1/diagnosis.proto"];

/// Names the commit to a build that cannot see it, such as one in a container.
const COMMIT_VARIABLE: &str = "VMDRIVER_BUILD_COMMIT";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("version.rs"), version_macro())?;
    compile_contract(&out)
}

fn compile_contract(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true).open_files(SERVICES)?;
    fs::write(out.join("descriptor.bin"), compiler.encode_file_descriptor_set())?;

    let mut bare = protox::Compiler::new(["proto"])?;
    bare.include_imports(true).open_files(SERVICES)?;
    fs::write(out.join("bare_descriptor.bin"), bare.encode_file_descriptor_set())?;

    tonic_prost_build::configure()
        // Sorted maps make every request to EC2 the same, byte for byte, each time.
        .btree_map(".")
        .skip_debug(REDACTED)
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

fn version_macro() -> String {
    let known = |id: String| format!("$crate::process::version::commit({id:?}.as_bytes())");
    let logged =
        |path: String| format!("$crate::process::version::checked_out(include_bytes!({path:?}))");
    let commit = (given_commit().or_else(packaged_commit).map(known))
        .or_else(|| log_of_head().map(logged))
        .or_else(|| archived_commit().map(known))
        .unwrap_or_else(|| "None".to_owned());
    format!(
        "#[doc(hidden)] #[macro_export]
        macro_rules! version {{ () => {{ $crate::process::version::describe(const {{ {commit} }}) }} }}"
    )
}

fn given_commit() -> Option<String> {
    println!("cargo::rerun-if-env-changed={COMMIT_VARIABLE}");
    env::var(COMMIT_VARIABLE).ok().filter(|id| !id.is_empty())
}

/// `cargo package` records the commit, and whether the files differed from it.
fn packaged_commit() -> Option<String> {
    let record = read_and_watch(".cargo_vcs_info.json").filter(|it| !it.contains("\"dirty\""))?;
    record.split('"').skip_while(|&word| word != "sha1").nth(2).map(str::to_owned)
}

/// `git archive` writes the commit in place of this file's placeholder: see .gitattributes.
fn archived_commit() -> Option<String> {
    read_and_watch(".git-commit").filter(|id| !id.starts_with('$'))
}

/// Only this folder's own repository counts. One further up would be another project's.
fn log_of_head() -> Option<String> {
    // The macro holds the log's full path, so this script has to run again when the checkout has been
    // moved or copied with its target folder. Watching files by their full paths sees to that.
    let git = env::current_dir().ok()?.join(".git");
    // In a worktree or a submodule, .git is a file that names the real folder.
    let folder = match read_and_watch(&git) {
        Some(link) => PathBuf::from(link.strip_prefix("gitdir:")?.trim()),
        // If the repository goes, so does this file, and the script runs again.
        None => read_and_watch(git.join("config")).map(|_| git)?,
    };
    let log = folder.join("logs/HEAD").canonicalize().ok()?;
    log.into_os_string().into_string().ok()
}

/// A file that is missing is not watched, since cargo would run this script for every build.
fn read_and_watch(path: impl AsRef<Path>) -> Option<String> {
    let path = path.as_ref();
    let text = fs::read_to_string(path).ok()?;
    println!("cargo::rerun-if-changed={}", path.display());
    Some(text)
}
