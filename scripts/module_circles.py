"""Fails if the top-level modules of any crate import each other in a circle.

A module uses another if it names it by a path from `crate`, or by enough `super`s to leave itself.
A name that the crate's root re-exports counts for the module that defines it. Tests and comments do
not count. Run it from the repository's root.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT_FILES = ("crates/*/src/lib.rs", "crates/*/src/main.rs", "crates/*/programs/*/main.rs", "fuzz/src/lib.rs")

# The items that a crate's root file defines itself, as if they were one more module.
ROOT = "(root)"

COMMENT_OR_STRING = re.compile(r"""//[^\n]*|r#"[\s\S]*?"#|'"'|"(?:[^"\\]|\\[\s\S])*\"""")
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\n(?:pub\S* )?(?:mod|fn) [^;\n]*\{\n[\s\S]*?^\}", re.MULTILINE)
MODULE = re.compile(r"^(?:pub\S* )?mod (\w+);", re.MULTILINE)
USE = re.compile(r"\buse ([^;]+);")
PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def code_of(file: Path) -> str:
    return INLINE_TESTS.sub("", COMMENT_OR_STRING.sub("", file.read_text(encoding="utf-8")))


def flatten(tree: str) -> Iterator[str]:
    """Each path in a `use` tree, such as `a::b` and `a::c` for `a::{b, c}`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        yield prefix
        return
    depth = 0
    branch = ""
    for character in rest.removesuffix("}") + ",":
        depth += (character == "{") - (character == "}")
        if character == "," and depth == 0:
            yield from (prefix + path for path in flatten(branch) if path)
            branch = ""
        else:
            branch += character


def paths_in(code: str) -> Iterator[str]:
    for tree in USE.findall(code):
        yield from flatten(tree)
    yield from PATH.findall(USE.sub("", code))


def first_name_from_root(path: str, depth: int) -> str | None:
    """The name in the crate's root that `path` goes through, from a module `depth` levels down."""
    segments = path.split(" as ")[0].split("::")
    for prefix in (["crate"], ["super"] * depth):
        if segments[: len(prefix)] == prefix and len(segments) > len(prefix):
            return segments[len(prefix)]
    return None


def module_graph(root: Path) -> dict[str, set[str]]:
    """The top-level modules that each top-level module uses."""
    root_code = code_of(root)
    modules = set(MODULE.findall(root_code))
    owner = {module: module for module in modules}
    for tree in USE.findall(root_code):
        for path in flatten(tree):
            segments = path.removeprefix("crate::").removeprefix("self::").split("::")
            if segments[0] in modules:
                owner.setdefault(segments[-1].split(" as ")[-1], segments[0])

    graph: dict[str, set[str]] = {module: set() for module in modules}
    named_in_root = set(re.findall(r"\w+", MODULE.sub("", USE.sub("", root_code))))
    graph[ROOT] = {module for name, module in owner.items() if name in named_in_root}
    for file in root.parent.rglob("*.rs"):
        names = [name for name in file.relative_to(root.parent).with_suffix("").parts if name != "mod"]
        if names[0] not in modules or "tests" in names:
            continue
        used = (first_name_from_root(path, len(names)) for path in paths_in(code_of(file)))
        graph[names[0]] |= {owner.get(name, ROOT) for name in used if name} - {names[0]}
    return graph


def main() -> int:
    roots = sorted(root for pattern in ROOT_FILES for root in Path().glob(pattern))
    if not roots:
        print("There are no crates here. Run this from the repository's root.")
        return 1
    circles = 0
    for root in roots:
        try:
            graphlib.TopologicalSorter(module_graph(root)).prepare()
        except graphlib.CycleError as error:
            print(f"{root}: these modules form a circle: {' uses '.join(reversed(error.args[1]))}")
            circles += 1
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
