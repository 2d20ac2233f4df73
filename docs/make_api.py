"""Write docs/api.md from the docstrings: python docs/make_api.py"""

import re
import subprocess
import sys
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

For looking up a name: its arguments, fields and methods. To learn how they fit together, start with the
[tutorial](tutorial.md). Names are imported from `toolrig`, or from the module before the dot.
`python docs/make_api.py` writes this page from the docstrings."""
# The toolkits and the errors fill their own sections, and any other export joins "The rest".
SECTIONS = {
    "Agents": "Agent Run Usage Event User",
    "Tools": "tool tool_from_schema composite Tool CallContext ToolOutput Preview Registry Result register_secret",
    "Approvals": "Pending Decision",
    "Toolkits": "",
    "Errors": "ToolError",
    "Testing and checking": "testing.ScriptedModel testing.call lint.lint lint.Finding evaluation.evaluate "
    "evaluation.aevaluate evaluation.load_cases evaluation.Case evaluation.Report",
    "The rest": "widgets.review display.render mcp_server.serve",
    "Types that are not imported": "RunOptions ResumeOptions AuditEntry Thread",
}
DEFINED_AT = {
    "Event": "facts.AnyEvent",
    "RunOptions": "options.RunOptions",
    "ResumeOptions": "options.ResumeOptions",
    "AuditEntry": "tools.store.audit.AuditEntry",
    "Thread": "tools.store.threads.Thread",
}
# Members that only the package itself uses.
INTERNAL = {
    "Registry": "scope offered find own_tool rank",
    "Result": "note is_json whole exact waiting commands json_data to_record to_note",
    "Store": "family prune delete_thread",
    "Thread": "holder memo ending is_half_erased is_open_to",
    "Tool": "handler changed",
    "Usage": "add",
}


def render():
    package = griffe.load("toolrig", search_paths=[PAGE.parents[1] / "src"], allow_inspection=False)
    text = "\n\n".join(filter(None, blocks(package))) + "\n"
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", PAGE]  # it lays out the signatures
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def blocks(package):
    sections = {title: names.split() for title, names in SECTIONS.items()}
    sections["Toolkits"] = [f"toolkits.{name}" for name in package["toolkits"].exports]
    exported = re.findall(r"\bas (\w+)", package.filepath.with_suffix(".pyi").read_text(encoding="utf-8"))
    errors = sorted(name for name in exported if name.endswith("Error"))
    sections["The rest"][:0] = sorted({*exported} - {"toolkits", *errors, *" ".join(SECTIONS.values()).split()})
    yield HEAD
    for title, paths in sections.items():
        yield f"**{link(title, title)}:** " + ", ".join(link(f"`{path}`", path) for path in paths)
    for title, paths in sections.items():
        yield f"## {title}"
        if title == "Errors":
            rows = ([code(name), code(*package[name].bases), described(package[name])[0][0]] for name in errors)
            yield table(["Error", "Is a", "Meaning"], rows)
        for path in paths:
            thing, name = package[DEFINED_AT.get(path, path)], path.rpartition(".")[2]
            yield f"### `{path}`"
            yield from class_entry(name, thing) if thing.is_class else function_entry(thing)


def function_entry(function):
    prose, entries = described(function)
    yield f"```pyi\n{signature(function)}\n```"
    yield from prose
    yield table(["Argument", "Meaning"], ([code(names), text] for names, text in entries.items()))
    if any(str(one.annotation) == "Unpack[Options]" for one in function.parameters):
        yield "It also takes [a tool's options](writing-tools.md#options)."


def class_entry(name, cls):
    prose, entries = described(cls)
    hidden = INTERNAL.get(name, "").split()
    members = {key: one for key, one in cls.all_members.items() if key[0] != "_" and key not in hidden}
    if "__init__" in cls.all_members and "dataclass" not in cls.labels:
        yield f"```pyi\nclass {name}:\n    {signature(cls.all_members['__init__'])}\n```"
        yield from prose
        yield table(["Argument or attribute", "Meaning"], ([code(names), text] for names, text in entries.items()))
    else:
        yield from prose
        inherited = [entry for base in cls.mro() for entry in described(base)[1].items()]
        meanings = {key: text for names, text in [*inherited, *entries.items()] for key in names.split(", ")}
        rows = (
            [code(key), code(one.annotation), meanings.get(key) or " ".join(described(one)[0])]
            for key, one in members.items()
            if one.is_attribute and one.annotation
        )
        yield table(["Field", "Type", "Meaning"], rows)
    for key, one in members.items():
        if one.is_function and one.docstring:
            yield f"#### `{name}.{key}`"
            yield from function_entry(one)


def signature(function):
    parts, before = [], None
    for one in function.parameters:
        kind = one.kind.name
        parts += ["/"] * (before == "positional_only" != kind)
        parts += ["*"] * (kind == "keyword_only" and before not in (kind, "var_positional"))
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind, "")
        default = f" = {one.default}" if one.default and not stars else ""
        parts.append(f"{stars}{one.name}{f': {one.annotation}' if one.annotation else ''}{default}")
        before = kind
    returns = f" -> {function.returns}" if function.returns else ""
    return f"{'async ' * ('async' in function.labels)}def {function.name}({', '.join(parts)}){returns}: ..."


def described(thing):
    """The docstring's prose, and what it says of its arguments or attributes. One entry may name several."""
    text = re.sub(r"<([A-Z]+)>", r"\\<\1>", thing.docstring.value if thing.docstring else "")
    text = re.sub(r"(?m)^    \w+(?:, \w+)+:", lambda names: names[0].replace(", ", "+"), text)
    prose, entries = [], {}
    for section in griffe.Docstring(f"\n{text}").parse("google", warnings=False):
        if section.kind.name in ("parameters", "attributes"):
            entries |= {one.name.replace("+", ", "): one.description for one in section.value}
        elif section.kind.name == "text":
            prose.append(section.value)
        else:
            raise ValueError(f"{thing.path} has a section that this page cannot show: {section.kind.value}")
    return prose, entries


def table(heading, rows):
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = [heading, ["---"] * len(heading), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(lines) > 2 else ""


def code(*parts):
    return ", ".join(f"`{part}`" for part in parts)


def link(text, heading):
    anchor = "tool-1" if heading == "Tool" else heading.lower().replace(".", "").replace(" ", "-")  # `tool` is first
    return f"[{text}](#{anchor})"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
