"""A release's files as a user gets them: made by scripts/release, and used outside the checkout."""

import re

import pytest

from e2e.rig.release import collect_programs, version
from e2e.rig.tools import attempt, need, run, shell

REPOSITORY = "registry.example.com:5000/vmdriver"
RELEASE = "nice", "scripts/release", "--draft", "--image", REPOSITORY, "--programs"


@pytest.fixture(scope="module")
def release(module_processes):
    folder = module_processes.folder
    run(*RELEASE, collect_programs(folder), folder / "release", timeout=1800)
    run("env", "--chdir", folder / "release", "sha256sum", "--check", "SHA256SUMS")
    return folder / "release"


@pytest.fixture(scope="module")
def unpacked(release):
    (archive,) = release.glob("vmdriver-*.tar.gz")
    run("tar", "--extract", "--file", archive, "--directory", release.parent)
    return release.parent / archive.name.removesuffix(".tar.gz")


def test_the_programs_name_this_commit(unpacked):
    commit = shell("project_commit")[:12]
    said = {program.name: run(program, "--version").strip() for program in unpacked.glob("bin/*")}
    assert len(said) == 4
    assert said == {name: f"{name} {version()} ({commit})".removesuffix(" ()") for name in said}


def test_the_archive_has_the_licences_and_completions(unpacked):
    assert (unpacked / "LICENSE").read_text()
    for library in "aws-sdk-ec2", "kube-runtime", "github.com/gardener/machine-controller-manager":
        assert f"\n{library} v" in (unpacked / "THIRD-PARTY-LICENSES").read_text()
    run("bash", "-c", f"source {unpacked}/completions/vmdriver.bash && complete -p vmdriver")


def test_the_unpacked_program_creates_lists_and_deletes_a_vm(unpacked, processes):
    vmdriver = "env", "--chdir", unpacked, "bin/vmdriver"
    processes.start("driver", *vmdriver, "serve", "--mock", "--listen=127.0.0.1:0")
    flags = "--cluster=demo", f"--driver={processes.address('driver', 'vmdriver')}"
    run(*vmdriver, "create", "web-1", "--file=examples/spec.yaml", "--wait", *flags)
    assert re.search("web-1 .*running", run(*vmdriver, "list", *flags), re.IGNORECASE)
    run(*vmdriver, "delete", "web-1", "--wait", *flags)
    assert "web-1" not in run(*vmdriver, "list", *flags)


def test_the_packaged_chart_and_clusterctls_files_name_the_image(release):
    need("need_helm")
    image = f"{REPOSITORY}:{version()}"
    options = "--set=cluster=prod,machineNamespace=machines,monitoring.alerts=true,monitoring.dashboard=true"
    for mode in "controller", "cluster-api":
        rendered = run(
            "helm", "template", release / f"vmdriver-{version()}.tgz", f"--set=mode={mode}", options
        )
        for text in (
            image,
            "kind: CustomResourceDefinition",
            "kind: ClusterRole",
            "alert: VmdriverDown",
            '"uid',
        ):
            assert text in rendered
    assert (
        image
        in (release / f"infrastructure-vmdriver/v{version()}/infrastructure-components.yaml").read_text()
    )


def test_a_program_of_another_version_is_refused(tmp_path):
    programs = collect_programs(tmp_path)
    (programs / "vmdriver").write_text("#!/bin/sh\necho vmdriver 0.0.1\n")
    done = attempt(*RELEASE, programs, tmp_path / "release")
    assert done.returncode != 0 and 'says "vmdriver 0.0.1"' in done.stderr
    assert not (tmp_path / "release").exists()
