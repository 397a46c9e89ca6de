# shellcheck shell=bash
# Installs the tools that tests and linters need into a cache folder, and has what else the scripts
# share. Source it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${VMDRIVER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vmdriver}
mkdir -p "$CACHE/bin" "$CACHE/conda"
export ROOT CACHE PATH=$PATH:$CACHE/bin

# What `cargo build` makes.
# shellcheck disable=SC2034
RUST_PROGRAMS=(vmdriver vmdriver-controller vmdriver-cluster-api)

project_version() {
    sed -n 's/^version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml"
}

# pinned_version TOOL: a new release of a linter finds new faults, so it comes in by a change here.
# Clippy and rustfmt come with Rust, which .ci/run takes at the rust-version of Cargo.toml.
pinned_version() {
    case $1 in
    actionlint) echo 1.7.12 ;;
    buf) echo 1.66.0 ;;
    cargo-deny) echo 0.19.0 ;;
    helm) echo 4.2.0 ;;
    # From 1.35 on, a kubelet refuses a host with cgroup v1 by default.
    kubernetes) echo 1.34 ;;
    mypy) echo 2.5.0 ;;
    ruff) echo 0.17.8 ;;
    shellcheck) echo 0.11.0 ;;
    *) fail "no version of $1 is pinned" ;;
    esac
}

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

# locked NAME COMMAND...: keeps two runs from installing the same thing at once.
locked() {
    local lock=$CACHE/$1.lock
    shift
    if command -v flock >/dev/null; then
        (flock 9 && "$@") 9>"$lock"
    else
        "$@"
    fi
}

# conda_install PACKAGE: installs it from conda-forge and prints the folder with its programs.
conda_install() {
    local prefix=$CACHE/conda/${1//[^[:alnum:].-]/_}
    locked conda create_prefix "$prefix" "$1" >&2 || fail "could not install $1 from conda-forge"
    echo "$prefix/bin"
}

create_prefix() {
    [[ -e $1/.complete ]] && return
    command -v micromamba >/dev/null ||
        fail "$2 is needed: put it on PATH, or install micromamba to have it fetched from conda-forge"
    echo "Installing $2 from conda-forge"
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" &&
        touch "$1/.complete"
}

# need COMMAND CONDA_PACKAGE: uses the one on PATH, or else installs it.
need() {
    local bin
    command -v "$1" >/dev/null && return
    bin=$(conda_install "$2") || exit
    [[ -x $bin/$1 ]] || fail "conda-forge's $2 has no $1"
    ln -sf "$bin/$1" "$CACHE/bin/$1"
}

# need_pinned COMMAND: uses the one on PATH if it has the pinned version. Otherwise it installs that
# version from the conda-forge package of the same name, and puts it first on PATH.
need_pinned() {
    local version bin
    version=$(pinned_version "$1") || exit
    grep -qwF "$version" <<<"$("$1" --version 2>/dev/null)" && return
    bin=$(conda_install "$1=$version") || exit
    PATH=$bin:$PATH
}

# need_programs debug|release: builds this project's programs, unless $VMDRIVER_BIN_DIR names a folder
# that has them.
need_programs() {
    if [[ -z ${VMDRIVER_BIN_DIR:-} ]]; then
        (cd "$ROOT" && cargo build --locked --profile "${1/debug/dev}") || fail "could not build the programs"
        VMDRIVER_BIN_DIR=${CARGO_TARGET_DIR:-$ROOT/target}/$1
    fi
    VMDRIVER_BIN_DIR=$(cd "$VMDRIVER_BIN_DIR" && pwd) || exit
    export VMDRIVER_BIN_DIR
}

# project_commit: prints the commit of a checkout or of a `git archive`, or else nothing.
project_commit() {
    if [[ -e $ROOT/.git ]]; then
        git -C "$ROOT" rev-parse HEAD
    else
        grep -xE '[0-9a-f]+' "$ROOT/.git-commit" || true
    fi
}

# build_gardener_provider FILE [FLAG...]
build_gardener_provider() {
    need go go
    go -C "$ROOT/go/gardener" build -o "$1" -ldflags "-s -X main.commit=$(project_commit)" "${@:2}" \
        ./cmd/machine-controller
}

# need_debian COMMAND PACKAGE...: as `need`, for what conda-forge lacks. Unpacks the first of the
# packages that this release of Debian has, which takes no privileges and starts no service.
need_debian() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || fail "$1 is needed: put it on PATH"
    locked debian unpack_debian "$@" >&2 || fail "could not get $1 from Debian's packages"
}

unpack_debian() (
    local command=$1 package dir=$CACHE/debian/$1
    echo "Unpacking $command from Debian's packages"
    enter_apt_folder "$dir" || exit
    for package in "${@:2}"; do
        [[ -n $(apt-cache "${apt[@]}" madison "$package") ]] || continue
        apt-get "${apt[@]}" download "$package" && dpkg-deb --extract ./*.deb . &&
            mv "usr/bin/$command" "$CACHE/bin/" && rm -rf "$dir"
        exit
    done
    exit 1
)

# debian_tree NAME PACKAGE...: unpacks all the packages into one folder, and prints it. It is for
# programs that come with helpers or libraries, which `need_debian` would leave behind.
debian_tree() {
    command -v apt-get >/dev/null || fail "$1 is needed, and is fetched from Debian's packages with apt-get"
    locked debian unpack_tree "$@" >&2 || fail "could not get ${*:2} from Debian's packages"
    echo "$CACHE/debian/$1"
}

unpack_tree() (
    local dir=$CACHE/debian/$1 package
    [[ $(cat "$dir/.complete" 2>/dev/null) != "${*:2}" ]] || exit 0
    echo "Unpacking ${*:2} from Debian's packages"
    enter_apt_folder "$dir" && apt-get "${apt[@]}" download "${@:2}" || exit
    for package in ./*.deb; do
        dpkg-deb --extract "$package" . || exit
    done
    rm -rf ./*.deb ./*.bin lists && echo "${*:2}" >.complete
)

# enter_apt_folder DIR: makes it afresh, with lists of packages of its own, and sets $apt to the flags
# that have apt use those. The system's lists stay as they are.
enter_apt_folder() {
    apt=(-qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o "APT::Sandbox::User=$(id -un)")
    rm -rf "$1" && mkdir -p "$1/lists/partial" && cd "$1" && apt-get "${apt[@]}" update
}

# need_helm: lint's findings and the rendered text differ between releases, so it is pinned too.
need_helm() {
    local bin
    bin=$(conda_install "kubernetes-helm=$(pinned_version helm)") || exit
    PATH=$bin:$PATH
}

# need_kubectl: conda-forge's, which fits its API server. A cloud SDK's may be a wrapper of any version.
need_kubectl() {
    local bin
    bin=$(conda_install "kubernetes-client=$(pinned_version kubernetes)") || exit
    PATH=$bin:$PATH
}

# need_kubernetes: etcd, kubectl, and Kubernetes' servers from the API server to the kubelet.
need_kubernetes() {
    local bin
    need etcd etcd
    need openssl openssl
    need_kubectl
    bin=$(conda_install "kubernetes-server=$(pinned_version kubernetes)") || exit
    PATH=$bin:$PATH
}

# cluster_api_folder: prints a folder with `clusterctl`, Cluster API's manager `core` and its bootstrap
# provider `kubeadm`, and with both providers' releases as clusterctl reads them.
cluster_api_folder() {
    go_tools_folder cluster-api-tools build_cluster_api
}

build_cluster_api() {
    # They run for a few minutes with little to do, so optimising them would cost more than it saves.
    go build -gcflags 'all=-N -l -dwarf=false' -ldflags '-s -w' -o "$1/" tool &&
        write_release sigs.k8s.io/cluster-api core/config/default "$1/cluster-api" core &&
        write_release sigs.k8s.io/cluster-api bootstrap/kubeadm/config/default "$1/bootstrap-kubeadm" bootstrap
}

# capa_folder: prints a folder with CAPA's manager `capa`, and with its release and cluster templates.
capa_folder() {
    go_tools_folder capa build_capa
}

build_capa() {
    local module=sigs.k8s.io/cluster-api-provider-aws/v2
    # It is optimised, because scripts/bench-cluster-api measures it.
    go build -gcflags all=-dwarf=false -ldflags '-s -w' -o "$1/capa" "$module" &&
        write_release "$module" config/default "$1/infrastructure-aws" infrastructure &&
        cp "$(go list -m -f '{{.Dir}}' "$module")"/templates/cluster-template*.yaml "$1"/infrastructure-aws/v*/
}

# write_release MODULE KUSTOMIZATION FOLDER TYPE: writes a provider's release for clusterctl from its source.
write_release() {
    local source version
    read -r version source < <(go list -m -f '{{.Version}} {{.Dir}}' "$1") &&
        mkdir -p "$3/$version" && cp "$source/metadata.yaml" "$3/$version/" &&
        kubectl kustomize "$source/$2" >"$3/$version/$4-components.yaml"
}

# go_tools_folder NAME BUILDER: prints a folder with programs that no package has, and that the Go module
# e2e/rig/NAME pins. The function BUILDER runs in that module and fills the folder, once for each go.sum.
go_tools_folder() {
    local module=$ROOT/e2e/rig/$1 folder
    folder=$CACHE/$1/$(cksum <"$module/go.sum" | cut -d ' ' -f 1)
    locked "$1" build_go_tools "$module" "$folder" "$2" >&2 || fail "could not build what e2e/rig/$1 pins"
    echo "$folder"
}

build_go_tools() (
    [[ ! -e $2/.complete ]] || exit 0
    need go go
    need_kubectl
    # The compiler spends much of its time on collecting garbage, unless it may use more memory.
    export GOGC=400 GOMEMLIMIT=3GiB
    rm -rf "$2" && mkdir -p "$2" && cd "$1" && "$3" "$2" && touch "$2/.complete"
)

# need_buildah: uses the one on PATH, or else Debian's, with the libraries that it loads.
need_buildah() {
    local tree
    command -v buildah >/dev/null && return
    tree=$(debian_tree buildah buildah libassuan0 libdevmapper1.02.1 libgpg-error0 libgpgme11 libseccomp2) || exit
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
        "$(printf '%s:' "$tree"/{,usr/}lib/*-linux-gnu | sed 's/:$//')" "$tree/usr/bin/buildah" >"$CACHE/bin/buildah"
    chmod +x "$CACHE/bin/buildah"
}

# need_python REQUIREMENT...: installs them into a virtual environment, and puts it first on PATH.
need_python() {
    locked venv pip_install "$@" >&2 || fail "could not install $* with pip"
    PATH=$CACHE/venv/bin:$PATH
}

pip_install() {
    local venv=$CACHE/venv
    grep -qsxF -- "$*" "$venv/installed" && return
    echo "Installing $* with pip"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv" || return
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "$@" &&
        echo "$*" >>"$venv/installed"
}

# iam_simulator_modules: prints a node_modules folder with a simulator of IAM. Its licence is the AGPL,
# so only tests may use it. Its dependencies are pinned too, since one holds AWS's service reference.
iam_simulator_modules() {
    local packages=(iam-simulate@0.1.173 iam-data@0.21.202609261 iam-policy@0.1.109 iam-utils@0.1.82) folder
    folder=$CACHE/iam-simulator/$(cksum <<<"${packages[*]}" | cut -d ' ' -f 1)
    need npm nodejs
    locked npm npm_install "$folder" "${packages[@]/#/@cloud-copilot/}" >&2 ||
        fail "could not install iam-simulate with npm"
    echo "$folder/node_modules"
}

npm_install() {
    [[ -e $1/.complete ]] && return
    mkdir -p "$1" && npm install --prefix "$1" --ignore-scripts --no-audit --no-fund "${@:2}" &&
        touch "$1/.complete"
}

# need_rig: installs the Python packages that e2e/ imports, and makes e2e/ importable.
need_rig() {
    need_python pytest pytest-xdist pyyaml boto3
    export PYTHONPATH=$ROOT PYTHONPYCACHEPREFIX=$CACHE/pycache
}

# run_pytest ARGUMENT...: replaces this script with pytest. Paths are relative to the repository's root.
run_pytest() {
    need_rig
    cd "$ROOT" && exec pytest --config-file e2e/pyproject.toml --rootdir . -o "cache_dir=$CACHE/pytest" "$@"
}

# run_rig_command NAME ARGUMENT...: replaces this script with e2e/commands/NAME.py.
run_rig_command() {
    need_rig
    exec python -m "e2e.commands.$1" "${@:2}"
}

# need_hypervisor: qemu, and what builds a guest's disk and serves its network. These look for their
# libraries and firmware in fixed places, so they are installed on the system. None starts a service.
need_hypervisor() {
    local missing=() each
    [[ $(id -u) == 0 && $(uname -m) == x86_64 && -n $(command -v apt-get) ]] ||
        fail "a real VM needs root on Debian for x86-64"
    for each in qemu-system-x86 mmdebstrap e2fsprogs dnsmasq-base nftables iproute2; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$each" 2>/dev/null) == installed ]] ||
            missing+=("$each")
    done
    ((${#missing[@]})) || return 0
    locked debian install_debian "${missing[@]}" >&2 || fail "could not install ${missing[*]} with apt-get"
}

install_debian() (
    echo "Installing $* with apt-get"
    enter_apt_folder "$CACHE/debian/install" &&
        DEBIAN_FRONTEND=noninteractive apt-get "${apt[@]}" install --yes --no-install-recommends "$@" &&
        rm -rf "$CACHE/debian/install"
)

# guest_image_folder: prints a folder with the kernel and the disk of a VM that can join a kubeadm
# cluster. They are built again when their recipe or the version of Kubernetes changes.
guest_image_folder() {
    local recipe
    need_hypervisor
    need_kubernetes
    recipe=$(cd "$ROOT/e2e/rig" && {
        kubelet --version
        find one-file-image.sh real_vm/build-image.sh real_vm/image -type f | LC_ALL=C sort | xargs cksum
    } | cksum)
    locked guest build_guest_image "$CACHE/guest" "$recipe" >&2 || fail "could not build the guest's image"
    echo "$CACHE/guest"
}

build_guest_image() (
    local mirror
    [[ $(cat "$1/.complete" 2>/dev/null) != "$2" ]] || exit 0
    echo "Building the guest's image in $1"
    enter_apt_folder "$1" || exit
    # The mirror that this machine's own apt uses. The dollar sign is for apt.
    # shellcheck disable=SC2016
    mirror=$(apt-get "${apt[@]}" indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    unshare --mount --pid --fork --mount-proc --kill-child bash "$ROOT/e2e/rig/real_vm/build-image.sh" "$mirror" &&
        rm -rf ./*.bin lists && echo "$2" >.complete
)
