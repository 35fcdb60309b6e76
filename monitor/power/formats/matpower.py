"""MATPOWER case files.

A case is a MATLAB program, and some published ones convert ohms or kW after their tables. Arithmetic on columns is
carried out here. Any other statement that could change the grid is refused: a reader that skipped it would be wrong.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matpowercaseframes.constants import COLUMNS

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.files.text import encoding_of
from monitor.power.formats.case import DC_WIDTH, WIDTHS, CaseTables

_TABLES = WIDTHS | {"dcline": DC_WIDTH}
_LONGEST_EXPRESSION = 400  # characters
_MOST_STATEMENTS = 1000

_BLOCK_COMMENT = re.compile(r"^[ \t]*%\{[ \t]*$.*?(^[ \t]*%\}[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_TEXT_OR_COMMENT = re.compile(r"""((?<![\w\])}.'])'[^'\n]*(?:''[^'\n]*)*'|"[^"\n]*")|[%#][^\n]*|\.\.\.[^\n]*\n?""")
_PUNCTUATION = re.compile(r"[\[\](){};,\n]")
_BRACKET = re.compile(r"[\[\](){}]")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "acos": np.arccos}
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "true": 1.0, "false": 0.0} | {
    name: float(column) for table in WIDTHS for column, name in enumerate(COLUMNS[table], start=1)
}


def read_matpower(path: Path) -> CaseTables:
    program = _Program()
    program.run(path.read_text(encoding_of(path.read_bytes(), path), errors="replace"))
    values = program.values
    faults = program.faults + [f"mpc.{name} is missing" for name in ("baseMVA", *WIDTHS) if name not in program.seen]
    if faults:
        raise InputError(f"{path.name} is not a usable MATPOWER case", faults)
    case = CaseTables(float(values["mpc.baseMVA"].item()), values["mpc.bus"], values["mpc.gen"], values["mpc.branch"])
    return case.with_dc_lines(values.get("mpc.dcline", np.empty((0, 0))), path.name)


class _Program:
    def __init__(self) -> None:
        self.values: dict[str, Floats] = {name: np.array(value) for name, value in _CONSTANTS.items()}
        self.faults: list[str] = []
        self.seen: set[str] = set()
        self._struct = "mpc"

    def run(self, text: str) -> None:
        text = _TEXT_OR_COMMENT.sub(lambda found: "''" if found[1] else " ", _BLOCK_COMMENT.sub("", text))
        skipped_blocks = 0
        for count, statement in enumerate(_statements(text)):
            word = re.split(r"\W", statement, maxsplit=1)[0]
            if count == _MOST_STATEMENTS:
                self.faults.append(f"it has more than {_MOST_STATEMENTS} statements")
                break
            if skipped_blocks and not (skipped_blocks == 1 and word in ("else", "elseif")):
                skipped_blocks += (word in ("if", "for", "while", "switch", "try")) - (word == "end")
                continue
            if word == "return":
                break
            try:
                with np.errstate(all="ignore"):
                    if word == "if":
                        skipped_blocks = int(not self._evaluate(statement[2:]).all())
                    else:
                        self._carry_out(statement, word)
            except (SyntaxError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
                shown = " ".join(statement[:100].split())
                self.faults.append(f"can't carry out `{shown}`; load the case in MATPOWER and write it with savecase")

    def _carry_out(self, statement: str, word: str) -> None:
        target, _, source = (part.strip() for part in statement.partition("="))
        if word == "function":
            self._struct = target.removeprefix("function").strip("[] \t")
        elif word in ("end", "endfunction", "define_constants") or source.startswith("idx_"):
            pass
        elif word in (self._struct, "mpc") and (field := re.match(r"\w+\.(\w+)", target)):
            if field[1] in _TABLES or field[1] == "baseMVA":
                self.seen.add(field[1])
                self._assign(field[1], target, source)
        elif word in _TABLES or word == "baseMVA":  # version 1 has no struct
            self.seen.add(word)
            self._assign(word, target, source)
        elif target.isidentifier():
            self.values[target] = self._evaluate(source)
        else:
            raise ValueError

    def _assign(self, field: str, target: str, source: str) -> None:
        if "(" in target:
            call = _parse(target)
            if not isinstance(call, ast.Call):
                raise ValueError
            table = self.values[f"mpc.{field}"]
            table[self._cells(table, call)] = self._evaluate(source)
        elif field == "baseMVA":
            self.values["mpc.baseMVA"] = self._evaluate(source).reshape(())
        elif source.startswith("[") and source.endswith("]"):
            self.values[f"mpc.{field}"] = self._table(field, source[1:-1])
        elif source.count("[") > source.count("]"):
            self.faults.append(f"mpc.{field} has no closing bracket; the file may be cut short")
        else:
            raise ValueError

    def _table(self, name: str, body: str) -> Floats:
        rows = [cells for row in body.replace(",", " ").replace(";", "\n").splitlines() if (cells := row.split())]
        width = len(rows[0]) if rows else _TABLES[name]
        if width < _TABLES[name]:
            self.faults.append(f"mpc.{name} has {width} columns, and needs at least {_TABLES[name]}")
        table = []
        for number, cells in enumerate(rows, start=1):
            if len(cells) != width:
                self.faults.append(f"{name} row {number} has {len(cells)} values, and the first has {width}")
            else:
                table.append([self._number(cell, name, number) for cell in cells])
        return np.array(table).reshape(-1, width)

    def _number(self, cell: str, table: str, row: int) -> float:
        try:
            return float(cell)
        except ValueError:
            try:
                return float(self._evaluate(cell).item())
            except (SyntaxError, ValueError, LookupError, TypeError, OverflowError):
                self.faults.append(f"{table} row {row}: {cell[:40]!r} is not a number")
                return np.nan

    def _evaluate(self, expression: str) -> Floats:
        return self._value(_parse(expression))

    def _value(self, node: ast.expr) -> Floats:
        match node:
            case ast.Constant(int(number) | float(number)):
                return np.array(float(number))
            case ast.Name(name):
                return self.values[name]
            case ast.Attribute(ast.Name(struct), field) if struct in (self._struct, "mpc"):
                return self.values[f"mpc.{field}"]
            case ast.List(entries):
                return np.array([self._value(entry).item() for entry in entries])
            case ast.UnaryOp(sign, operand):
                return np.asarray(_OPERATORS[type(sign)](self._value(operand)))
            case ast.BinOp(left, sign, right):
                first, second = self._value(left), self._value(right)
                # Between two matrices MATLAB's product and quotient are not taken cell by cell.
                if min(first.size, second.size) == 1 and (second.size == 1 or isinstance(sign, ast.Mult)):
                    return np.asarray(_OPERATORS[type(sign)](first, second))
            case ast.Call(ast.Name(function), [argument]):
                return np.asarray(_FUNCTIONS[function](self._value(argument)))
            case ast.Call(ast.Attribute() as name):
                table = self._value(name)
                return np.asarray(table[self._cells(table, node)])
        raise ValueError

    def _cells(self, table: Floats, call: ast.Call) -> tuple[Any, ...]:
        indices = []
        for argument, size in zip(call.args, table.shape, strict=True):
            whole = isinstance(argument, ast.Constant) and argument.value is Ellipsis
            numbers = np.arange(1, size + 1) if whole else self._value(argument).ravel()
            if len(numbers) > size or not np.isin(numbers, np.arange(1, size + 1)).all():
                raise ValueError
            indices.append(numbers.astype(np.int64) - 1)
        return np.ix_(*indices)


def _parse(expression: str) -> ast.expr:
    """Parse MATLAB arithmetic as Python's. The tree is walked, and never run."""
    if len(expression) > _LONGEST_EXPRESSION or re.search(r"\^[^*/]*\^", expression):  # a^b^c groups the other way
        raise ValueError
    listed = re.sub(r"\[([\w\s,]*)\]", lambda found: f"[{','.join(found[1].replace(',', ' ').split())}]", expression)
    plain = re.sub(r"\.([*/^])", r"\1", listed).replace("^", "**").replace(":", "...")
    return ast.parse(plain.strip(), mode="eval").body


def _statements(text: str) -> Iterator[str]:
    """Split at the semicolons, commas and line ends that are outside all brackets."""
    start = position = depth = 0
    while mark := (_BRACKET if depth else _PUNCTUATION).search(text, position):
        position = mark.end()
        if mark[0] in "[({":
            depth += 1
        elif mark[0] in "])}":
            depth = max(0, depth - 1)
        else:
            if statement := text[start : mark.start()].strip():
                yield statement
            start = position
    if statement := text[start:].strip():
        yield statement
