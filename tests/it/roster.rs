//! Reads a batch's tags as testdata/formats/README.md describes them, with none of the driver's code.

use vmdriver::testkit::mock::Vm;

/// The name that `vm` was launched for.
pub fn owner_of(vm: &Vm) -> String {
    let pieces = (0..).map_while(|n| vm.tags.get(&format!("vmdriver:names:{n}")));
    let roster: String = pieces.map(String::as_str).collect();
    match roster.split('/').collect::<Vec<_>>()[..] {
        [token, prefix, ref entries @ ..] if token == vm.token => {
            format!("{prefix}{}", entries[vm.launch_index].split_once(':').unwrap().0)
        }
        _ => vm.name().to_owned(),
    }
}
