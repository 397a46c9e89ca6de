"""TLS certificates that last for a day."""

from pathlib import Path
from typing import NamedTuple

from e2e.rig.tools import run


class Identity(NamedTuple):
    certificate: Path
    key: Path


def issue(folder: Path, name: str, issuer: Identity | None = None, subject: str = "") -> Identity:
    """A certificate for the host `name`, or for a `subject` such as "IP:127.0.0.1". By default self-signed."""
    made = Identity(folder / f"{name}.crt", folder / f"{name}.key")
    flags: list[str | Path] = ["-subj", f"/CN={name}", "-out", made.certificate, "-keyout", made.key]
    flags += ["-addext", f"subjectAltName={subject or f'DNS:{name}'}"]
    if issuer:
        flags += ["-CA", issuer.certificate, "-CAkey", issuer.key, "-addext", "basicConstraints=CA:FALSE"]
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"
    run("openssl", "req", "-x509", "-days", "1", *key, *flags)
    return made
