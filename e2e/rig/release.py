"""The programs that go into a release's archive and images."""

from pathlib import Path

from e2e.rig.tools import need, program, run, shell


def version() -> str:
    return shell("project_version")


def collect_programs(parent: Path) -> Path:
    """Returns a new folder with all four programs. Without symbols, the debug builds are half the size."""
    need("need strip binutils")
    folder = parent / "programs"
    folder.mkdir()
    for name in shell('echo "${RUST_PROGRAMS[@]}"').split():
        run("strip", "-o", folder / name, program(name))
    shell(f"build_gardener_provider '{folder}/machine-controller'")
    return folder
