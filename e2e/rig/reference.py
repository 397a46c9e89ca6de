"""Makes the tables of docs/reference.md from the programs, the chart and the CRDs."""

import json
import re
from collections.abc import Iterable, Iterator

import yaml

from e2e.rig.tools import Json, program, read, run

Row = tuple[str, ...]


def table(header: Row, rows: Iterable[Row]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    assert len(lines) > 2, f"found no row for the table of {header}"
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def cell(text: str) -> str:
    """The text on one line. Outside backticks, what Markdown would take for markup is escaped."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"[<*]", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts).replace("|", r"\|")


def code(text: str) -> str:
    return f"`{text}`" if text else ""


def flags(name: str, *subcommand: str) -> list[Row]:
    """Each flag of a program's help, with its default and its meaning."""
    rows: list[Row] = []
    # A flag's description goes on for as long as the lines are indented further than the flag.
    entry = r"(?m)^ {6}(--\S+(?: <\S+>)?)(.*(?:\n {7,}.*)*)"
    for flag, text in re.findall(entry, run(program(name), *subcommand, "-h")):
        meaning, *notes = re.split(
            r" \[(env|default|possible values): (.*?)\](?= \[|$)", " ".join(text.split())
        )
        details = dict(zip(notes[::3], notes[1::3], strict=True))
        if "possible values" in details:
            meaning += f": {details['possible values']}"
        usual = "VMDRIVER_" + flag.split()[0].removeprefix("--").upper().replace("-", "_")
        variable = details.get("env", "").removesuffix("=")
        assert variable or name != "vmdriver", f"{flag} needs a variable, since Gardener passes no flags"
        if variable != usual:
            meaning += f". Its variable is {code(variable)}" if variable else ". It has no variable"
        rows.append((code(re.sub("[<>]", "", flag)), details.get("default", ""), meaning))
    return rows


def flag_tables() -> dict[str, str]:
    pools, cluster_api = flags("vmdriver-controller"), flags("vmdriver-cluster-api")
    rows = {
        "driver flags": flags("vmdriver", "serve"),
        "shared flags": [row for row in pools if row in cluster_api],
        "pool flags": [row for row in pools if row not in cluster_api],
        "cluster api flags": [row for row in cluster_api if row not in pools],
    }
    return {name: table(("Flag", "Default", "Meaning"), each) for name, each in rows.items()}


def metric_table(scrape: str) -> str:
    """A metric has no series until something has happened, so only its help text can tell its labels."""
    rows = []
    for name, meaning, kind in re.findall(r"(?m)^# HELP (\w+) (.*?)\.?\n# TYPE \w+ (\w+)", scrape):
        series = "".join(re.findall(rf"(?m)^{name}(?:_total|_count)?(\{{.*)", scrape))
        for label in set(re.findall(r'[{,](\w+)="', series)):
            assert re.search(rf", by .*\b{label}\b", meaning), f"the help of {name} lacks its label {label}"
        rows.append((code(f"{name}_total" if kind == "counter" else name), kind, meaning))
    assert len(rows) == scrape.count("# TYPE "), "a metric has no help text"
    return table(("Metric", "Type", "Meaning"), sorted(rows))


def leaves(values: Json, path: str = "") -> dict[str, Json]:
    """Each value of a values file, by its dotted path."""
    if not isinstance(values, dict) or not values or path.endswith("resources."):
        return {path.rstrip("."): values}
    parts = (leaves(value, f"{path}{key}.") for key, value in values.items())
    return {path: value for part in parts for path, value in part.items()}


def chart_values() -> Iterator[Row]:
    """Each value or section of values.yaml, with the comment above it."""
    text = read("deploy/values.yaml")
    defaults, section = leaves(yaml.safe_load(text)), ""
    for comment, indent, key in re.findall(r"(?m)^((?: *#.*\n)*)( {2})?(\w+):", text):
        path = f"{section}.{key}" if indent else key
        section, meaning = path.split(".")[0], re.sub(r"(?m)^ *#", "", comment)
        if path in defaults:
            assert meaning, f"{path} has no comment in values.yaml"
            default = defaults.pop(path)
            yield code(path), "" if default in ("", [], {}) else code(json.dumps(default).strip('"')), meaning
        elif meaning:
            yield code(f"{path}.*"), "", meaning
    assert not defaults, f"these values are nested too deeply for this parser: {list(defaults)}"


def type_name(schema: Json) -> str:
    if "enum" in schema:
        return " or ".join(code(value) for value in schema["enum"] if value)
    if "items" in schema:
        return f"list of {type_name(schema['items'])}"
    if "properties" in schema:
        # A longer list of fields has a table of its own, or is left to `kubectl explain`.
        return f"{{{', '.join(schema['properties'])}}}" if len(schema["properties"]) <= 12 else "object"
    if schema.get("x-kubernetes-int-or-string"):
        return "integer or string"
    return "map" if "additionalProperties" in schema else str(schema["type"])


def fields(schema: Json) -> list[Row]:
    rows: list[Row] = []
    for name, field in schema["properties"].items():
        kind = type_name(field)
        if name in schema.get("required", []):
            kind += ", required"
        if field.get("default") not in (None, "", [], {}):
            kind += f", {code(json.dumps(field['default']))} unless set"
        rows.append((code(name), kind, field.get("description", "")))
    return rows


def field_tables() -> dict[str, str]:
    schemas = {}
    for file in "deploy/crds.yaml", "deploy/cluster-api/crds.yaml":
        for crd in yaml.safe_load_all(read(file)):
            (version,) = crd["spec"]["versions"]
            for part, schema in version["schema"]["openAPIV3Schema"]["properties"].items():
                schemas[f"{crd['spec']['names']['kind']} {part}"] = schema
    schemas |= {name: schemas["Machine spec"]["properties"][name] for name in ("vm", "choices")}
    rows = {name: fields(schema) for name, schema in schemas.items()}
    shared = rows["Machine status"]
    rows["VmdriverMachine status"] = [row for row in rows["VmdriverMachine status"] if row not in shared]
    return {name: table(("Field", "Type", "Meaning"), each) for name, each in rows.items()}


def with_current_tables(page: str, driver_scrape: str, controller_scrape: str) -> str:
    """Replaces the table under each line `<!-- generated: NAME -->` of the page."""
    tables = flag_tables() | field_tables()
    tables["driver metrics"] = metric_table(driver_scrape)
    tables["controller metrics"] = metric_table(controller_scrape)
    tables["chart values"] = table(("Value", "Default", "Meaning"), chart_values())
    page = re.sub(
        r"(<!-- generated: (.*) -->\n)(\|.*\n)*", lambda mark: f"{mark[1]}{tables.pop(mark[2])}\n", page
    )
    assert not tables, f"the page has no place for {list(tables)}"
    return page
