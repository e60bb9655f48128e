"""YAML files as trees that keep each value's spelling and line, with aliases and << written out."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from ruamel.yaml import YAML, nodes
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from cuped_sql import limits
from cuped_sql.errors import Place, Problem, SpecError, refuse_database_url, without_passwords

NULL, MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|timestamp|merge|value|map|seq)")
VALUE_SIZE = 20  # what a value counts for, besides its characters
TOO_DEEP = f"nested deeper than the limit of {limits.SPEC_DEPTH} levels. Check the brackets and aliases."
TOO_LARGE = f"aliases and extends take this past the limit of {limits.SPEC_EXPANDED:,} characters. Use fewer."
QUOTE = "Check the indentation and brackets, and quote text that holds : # , or starts with * & ! % @ { [."
NO_BREAK = "\xa0"
SLIPS = {
    NO_BREAK: "Type a plain space in place of the no-break space, which pasting often leaves.",
    "```": "Remove the ``` lines around the spec.",
    "\t": "Use spaces, not tabs.",
}

Fault = tuple[str, int, Problem]
"""A file, a line (0 for none), and what is wrong there."""


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    file: str
    line: int
    """In a mapping, the line of its key."""


class SpecFileError(SpecError):
    """Problems that each have a file and a line."""

    origins: list[str]

    @classmethod
    def of(cls, *faults: Fault) -> "SpecFileError":
        ordered = sorted(dict.fromkeys(faults), key=lambda fault: fault[:2])
        error = cls(*(problem for _, _, problem in ordered))
        error.origins = [without_passwords(f"{file}:{line}" if line else file) for file, line, _ in ordered]
        return error

    def __str__(self) -> str:
        lines = [f"{origin}: {each}" for origin, each in zip(self.origins, self.problems, strict=True)]
        if len(lines) > limits.PROBLEMS:
            lines[limits.PROBLEMS :] = [f"and {len(lines) - limits.PROBLEMS:,} more."]
        return "\n".join(lines)


def refusal(file: str, line: int, message: str, place: Place = ()) -> SpecFileError:
    return SpecFileError.of((file, line, Problem(place, message)))


class Reader:
    """Reads the files of one spec. It counts as it writes aliases out, so a limit stops it at once."""

    def __init__(self) -> None:
        self.size = 0
        self.duplicates: list[Fault] = []

    def read(self, file: str) -> Node:
        refuse_database_url(file)
        try:
            with open(file, "rb") as stream:
                content = stream.read(limits.SPEC_BYTES + 1)
        except OSError as error:
            remedy = "Give a warehouse with --url." if "://" in file else "Check the path."
            raise refusal(file, 0, f"cannot read the spec: {error.strerror}. {remedy}") from None
        if len(content) > limits.SPEC_BYTES:
            raise refusal(file, 0, f"larger than the limit of {limits.SPEC_BYTES:,} bytes. Is this a spec?")
        documents = [self._node(each, file, ()) for each in _compose(content, file)]
        if len(documents) > 1:
            message = "a second document starts here. Give each experiment a file of its own."
            raise refusal(file, documents[1].line, message)
        return documents[0] if documents else Node(None, file, 1)

    def _node(self, node: nodes.Node, file: str, place: Place) -> Node:
        line = node.start_mark.line + 1
        self.size += VALUE_SIZE + len(node.value)
        if self.size > limits.SPEC_EXPANDED:
            raise refusal(file, line, TOO_LARGE)
        if len(place) > limits.SPEC_DEPTH:
            raise refusal(file, line, TOO_DEEP)
        if not PLAIN_TAG.fullmatch(str(node.tag)):
            raise refusal(file, line, f"a spec has no tag {node.tag}. If it is text, quote it.", place)
        if isinstance(node, nodes.MappingNode):
            return Node(self._mapping(node, file, place), file, line)
        if isinstance(node, nodes.SequenceNode):
            items = [self._node(each, file, (*place, index)) for index, each in enumerate(node.value)]
            return Node(items, file, line)
        return Node(None if node.tag == NULL else node.value, file, line)

    def _mapping(self, mapping: nodes.MappingNode, file: str, place: Place) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in mapping.value:
            name, line = key.value, key.start_mark.line + 1
            if not isinstance(name, str):
                raise refusal(file, line, "a key must be text. Quote text such as {{ this }}.", place)
            if name.startswith(NO_BREAK) or f":{NO_BREAK}" in name:
                raise refusal(file, line, f"this is not read as you meant. {SLIPS[NO_BREAK]}", place)
            self.size += len(name)
            node = self._node(value, file, (*place, name))
            if key.tag == MERGE:
                for each in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(each.value, dict):
                        raise refusal(file, line, "<< merges mappings only. Give it one.", place)
                    merged |= {key: value for key, value in each.value.items() if key not in merged}
            elif name in own:
                message = f"this key is given twice, first on line {own[name].line}. Keep one."
                self.duplicates.append((file, line, Problem((*place, name), message)))
            else:
                own[name] = replace(node, line=line)
        return merged | own


@lru_cache(maxsize=16)  # a shared file is parsed once for all the specs that extend it
def _compose(content: bytes, file: str) -> list[nodes.Node]:
    """The documents that are not empty. An alias is its anchor's own node, so nothing is copied yet."""
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        return [document for document in yaml.compose_all(content) if document.tag != NULL]
    except RecursionError:
        raise refusal(file, 0, TOO_DEEP) from None
    except ReaderError as error:
        if error.encoding == "unicode":
            message = f"character {error.position + 1:,} is a control code. Remove it, and save as UTF-8."
            raise refusal(file, 0, message) from None
        line = content.count(b"\n", 0, error.position) + 1
        raise refusal(file, line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    except MarkedYAMLError as error:
        mark, problem = error.problem_mark or error.context_mark, error.problem
        if error.context_mark and error.context_mark.line < mark.line:
            problem = f"{problem} {error.context} from line {error.context_mark.line + 1}"
        nearby = b"".join(content.splitlines()[max(0, mark.line - 1) : mark.line + 1])
        remedy = next((remedy for slip, remedy in SLIPS.items() if slip.encode() in nearby), QUOTE)
        raise refusal(file, mark.line + 1, f"not valid YAML: {problem}. {remedy}") from None
    except (AssertionError, ValueError, OverflowError) as error:  # a %YAML version or an escape out of range
        raise refusal(file, 0, f"not valid YAML: {error}. Correct the directive or escape.") from None
