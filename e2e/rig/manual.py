"""Runs the code blocks of the manual's pages, as a reader would type them.

- The `sh` blocks of a page run in one shell, in order, in a copy of the checkout. Each command must
  succeed, unless its line ends in `# fails with TEXT`. It must then fail, and print that text.
- A server gets a terminal of its own, with or without `&`. It must last until the end of the page.
- A `yaml` block must pass the API server's dry run, or else `vmdriver validate` if it has no `kind`.
- A `json` block must parse.
- `text` and `console` blocks show output.

Any other block needs one of these on the line above it: `<!-- not run: REASON -->`, or
`<!-- checked by: FILE -->` if that test takes it from the page.
"""

import os
import re
import shlex
import shutil
import socket
import textwrap
from dataclasses import dataclass
from pathlib import Path

from e2e.rig.processes import Processes
from e2e.rig.tools import ROOT, program, read, run

HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]*)|(?:^ *<!-- (?P<marker>[^\n]*) -->\n)?^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
SERVER = re.compile(
    r"^((?:\w+=\S+ )*(?:vmdriver|cargo run --) (?:serve|mock-cloud)\b[^#&\n]*).*", re.MULTILINE
)
IN_BACKGROUND = re.compile(r" &$", re.MULTILINE)
FAILING = re.compile(r"^(.*?) +# fails with (.*)", re.MULTILINE)

PRELUDE = r"""
set -eo pipefail
trap 'echo "This failed: $BASH_COMMAND" >&2' ERR
# Without this, curl succeeds whatever the server answers.
echo 'fail-with-body' >~/.curlrc
export PIP_DISABLE_PIP_VERSION_CHECK=1

# The programs are built already.
cargo() {
    [[ $* == "run -- "* ]] && vmdriver "${@:3}"
}

start_server() {
    local log=$(mktemp)
    eval "$1" &>"$log" &
    lasting+=($!)
    until grep -q 'listening on' "$log"; do
        kill -0 $! || { cat "$log" >&2 && return 1; }
        sleep 0.1
    done
}

expect_failure() {
    local printed
    printed=$(eval "$1" 2>&1) && return 1
    echo "$printed"
    [[ $printed == *"$2"* ]]
}
"""
# The pause lets a program that was started last refuse its flags.
EPILOGUE = 'for job in "${lasting[@]}"; do sleep 0.5; kill -0 "$job"; done'


@dataclass(frozen=True)
class Block:
    heading: str
    language: str
    text: str
    marker: str

    @property
    def is_run(self) -> bool:
        kind, _, detail = self.marker.partition(": ")
        if kind == "checked by":
            assert (ROOT / detail).is_file(), f"there is no {detail}"
        is_excused = kind in ("not run", "checked by") and bool(detail)
        return not is_excused and self.language not in ("text", "console")

    def script(self) -> str:
        if self.language == "sh":
            script = self.text.replace("\\\n", "")
            script = SERVER.sub(lambda line: shlex.join(["start_server", line[1]]), script)
            script = FAILING.sub(lambda line: shlex.join(["expect_failure", *line.groups()]), script)
            return IN_BACKGROUND.sub(" & lasting+=($!)", script)
        if self.language == "json":
            check = "jq empty"
        elif self.language == "yaml" and re.search("(?m)^kind:", self.text):
            check = "kubectl apply --dry-run=server --filename -"
        elif self.language == "yaml":
            check = "vmdriver validate --cluster demo --file -"
        else:
            raise AssertionError(f"nothing runs this block, and no marker says why:\n{self.text}")
        return f"{check} <<<{shlex.quote(self.text)}"


def blocks_of(markdown: str) -> list[Block]:
    heading, blocks = "", []
    for found in HEADING_OR_BLOCK.finditer(markdown):
        if found["heading"]:
            heading = found["heading"]
        else:
            blocks.append(
                Block(heading, found["language"], textwrap.dedent(found["text"]), found["marker"] or "")
            )
    return blocks


def block_with(path: str, text: str) -> Block:
    """The one block of that page that has this text."""
    (block,) = (block for block in blocks_of(read(path)) if text in block.text)
    return block


def copy_checkout(to: Path) -> None:
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, to / name)


def follow(processes: Processes, blocks: list[Block], **variables: str) -> str:
    """Runs the blocks with these extra environment variables, and returns what they print.

    The pages use default addresses, so call this in a `private_network`. The commands' folder is
    `processes.folder / "checkout"`.
    """
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is no private network"
    script = "\n".join([PRELUDE, *(block.script() for block in blocks if block.is_run), EPILOGUE])
    checkout, home = processes.folder / "checkout", processes.folder / "home"
    copy_checkout(checkout)
    home.mkdir(exist_ok=True)
    folders = {"HOME": home, "XDG_STATE_HOME": home, "XDG_CONFIG_HOME": home, "TMPDIR": home}
    variables |= {name: str(folder) for name, folder in folders.items()}
    # A script that a page runs must find the installed tools, although its home is new.
    variables["VMDRIVER_CACHE"] = os.environ["CACHE"]
    variables["PATH"] = f"{program('vmdriver').parent}:{variables.get('PATH', os.environ['PATH'])}"
    (home / "page.sh").write_text(script)
    # In a PID namespace of its own, the shell takes the processes that it started with it when it ends.
    return run(
        *("unshare", "--pid", "--kill-child", f"--wd={checkout}", "bash", home / "page.sh"),
        timeout=600,
        **variables,
    )
