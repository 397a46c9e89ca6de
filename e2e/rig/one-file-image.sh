# shellcheck shell=bash
# Writes the archive of a container image that holds one static program and runs it, for nodes that can
# pull no image. The image of a program NAME is localhost/NAME:1.
#
#   one-file-image.sh ARCHIVE PROGRAM [ARGUMENT...]
set -euo pipefail
name=$(basename "$2") parts=$(mktemp -d)
trap 'rm -r "$parts"' EXIT
entrypoint=$(printf '"%s",' "/$name" "${@:3}")

tar -cf "$parts/layer.tar" -C "$(dirname "$2")" "$name"
cat >"$parts/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": {"Entrypoint": [${entrypoint%,}]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum "$parts/layer.tar" | cut -d ' ' -f 1)"]}}
END
cat >"$parts/manifest.json" <<END
[{"Config": "config.json", "RepoTags": ["localhost/$name:1"], "Layers": ["layer.tar"]}]
END
tar -cf "$1" -C "$parts" config.json manifest.json layer.tar
