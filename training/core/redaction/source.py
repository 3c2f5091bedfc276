"""Locates the secrets in Python source code."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from training.core.redaction.patterns import Span, is_random, is_secret, is_secret_name

_LOGIN_FUNCTION = re.compile(r"log_?in|sign_?in|authenticate", re.IGNORECASE)
# Their first argument is the location of a secret, not its value.
_LOOKUP_FUNCTIONS = ("get", "getenv", "getattr", "pop", "open", "Path")
_QUOTED = re.compile(r"""(?s)\A[a-zA-Z]{0,2}('''|\"\"\"|'|")(.*)\1\Z""")


class SourceScan(NamedTuple):
    literals: dict[Span, str]  # the secret literals' values, by the span within their quotes
    prose: list[Span]  # the strings and comments, which may contain further secrets


def scan_source(text: str) -> SourceScan:
    """Scan `text`. If it is not valid Python, all of it counts as prose."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError):
        return SourceScan({}, [(0, len(text))])
    lines = text.split("\n")
    if any("\r" in line[:-1] for line in lines):  # the parser counts a lone CR as a line end
        return SourceScan({}, [(0, len(text))])
    line_offsets = [0, *accumulate(len(line) + 1 for line in lines)]

    def get_offset(line_number: int, byte_column: int) -> int:
        return line_offsets[line_number - 1] + len(lines[line_number - 1].encode()[:byte_column].decode())

    literals = {}
    for node in _find_secret_constants(tree):
        start = get_offset(node.lineno, node.col_offset)
        end = get_offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        if quoted := _QUOTED.match(text[start:end]):
            start, end = start + quoted.start(2), start + quoted.end(2)
        literals[start, end] = str(_get_value(node))
    prose = [
        (line_offsets[token.start[0] - 1] + token.start[1], line_offsets[token.end[0] - 1] + token.end[1])
        for token in tokens
        if tokenize.tok_name[token.type] in ("STRING", "COMMENT", "FSTRING_MIDDLE", "TSTRING_MIDDLE")
    ]
    return SourceScan(literals, prose)


def _get_value(node: ast.Constant) -> object:
    return node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value


def _find_secret_constants(tree: ast.AST) -> Iterator[ast.Constant]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(value := _get_value(node), str) and is_random(value):
            yield node
        for name, expression in _find_bindings(node):
            yield from (
                literal for literal in _find_literals(expression) if is_secret(name, _get_value(literal))
            )


def _get_name(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
        case ast.Constant(value=str(text)) | ast.Subscript(slice=ast.Constant(value=str(text))):
            return text
    return ""


def _find_bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    """Yield each name that `node` associates with an expression."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(map(_get_name, targets), values, strict=False)
        case ast.Assign(targets=targets, value=value):
            yield from ((_get_name(target), value) for target in targets)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            yield _get_name(node.target), node.value
        case ast.keyword(arg=str(name), value=value):
            yield name, value
        case ast.Dict(keys=keys, values=values):
            yield from zip(map(_get_name, keys), values, strict=True)
        case ast.arguments():
            positional = reversed([*node.posonlyargs, *node.args])
            yield from zip(map(_get_name, positional), reversed(node.defaults), strict=False)
            yield from zip(map(_get_name, node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.Compare(left=ast.Name() | ast.Attribute() | ast.Subscript(), comparators=[value]):
            yield _get_name(node.left), value
        case ast.FunctionDef(name=name) if is_secret_name(name):
            yield from ((name, inner.value) for inner in ast.walk(node) if isinstance(inner, ast.Return))
        case ast.Call(func=function, args=[first, *others]):
            name = _get_name(function)
            if _LOGIN_FUNCTION.search(name) or is_secret_name(name):
                yield from (("password", argument) for argument in node.args)
            elif isinstance(first, ast.Constant) and " " not in _get_name(first):  # os.getenv("API_KEY", "…")
                defaults = [keyword.value for keyword in node.keywords if keyword.arg == "default"]
                yield from ((_get_name(first), argument) for argument in (*others, *defaults))


def _find_literals(expression: ast.AST | None) -> Iterator[ast.Constant]:
    """Yield the constants that may become part of the value of `expression`."""
    pending = [expression]
    while pending:
        match node := pending.pop():
            case ast.Constant():
                yield node
            case ast.Call(func=function, args=arguments):
                pending += [function, *arguments[_get_name(function) in _LOOKUP_FUNCTIONS :]]
                pending += [keyword.value for keyword in node.keywords]
            case ast.Dict(values=values):
                pending += values
            case ast.AST() if not isinstance(node, ast.Subscript | ast.Compare):
                pending += ast.iter_child_nodes(node)
