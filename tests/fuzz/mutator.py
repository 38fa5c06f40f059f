"""Seeded damage to bytes, text, documents and typed messages."""

import json
import random
import re
from copy import deepcopy

import msgspec
from msgspec import inspect

INTEGERS = [0, 1, -1, 2, 255, 10**6, 2**31, 2**32, 2**53 + 1, 2**62, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 5e-324, 0.5, 1e15, 1.7e308, -1.0, float("inf"), float("nan")]
# Python takes the first two for digits, and the next three for ends of lines.
STRINGS = [
    "²",
    "٣",
    "\x1c",
    "\x85",
    "\u2028",
    "",
    " ",
    "\0",
    "'",
    '"',
    "\\",
    "%s",
    "{0}",
    "../x",
    ",",
    "a,b",
    "ß",
    "😀",
]
WORDS = [
    *(
        "nan",
        "inf",
        "1e999",
        "1e-999",
        "0.0",
        "1.2.3",
        "1,5",
        "1_0",
        "0x1f",
        "00",
        ".",
        "N/A",
        "null",
        "true",
    ),
    *("9" * 20, "9" * 400, "9" * 5000, "x" * 300, "x" * 2000, "[" * 2000, r"\ud800"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1970-01-01T00:00:00", "2199-12-31T23:59:59"),
    *"\n\r\t|:;=-+#$!%@*?/()[]{}",
    *STRINGS,
    *map(str, INTEGERS),
]
_TOKEN = re.compile(r"\d+|[^\W\d]+|\s+|.", re.DOTALL)


class Mutator(random.Random):
    def bytes(self, content):
        damaged = bytearray(content)
        for _ in range(self._few()):
            at = self.randrange(len(damaged) + 1)
            end = at + self._few()
            match self.randrange(6):
                case 0:
                    del damaged[at:]
                case 1:
                    del damaged[at:end]
                case 2:
                    damaged[at:at] = damaged[at:end]
                case _:
                    damaged[at : at + 1] = self.randbytes(1)
        return bytes(damaged)

    def text(self, text):
        for _ in range(self._few()):
            if self.random() < 0.2:
                text = "".join(self._rearranged(text.splitlines(keepends=True)))
                continue
            tokens = _TOKEN.findall(text) or [""]
            numbers = [at for at, token in enumerate(tokens) if token.isdigit()]
            at = self.choice(numbers if numbers and self.random() < 0.5 else range(len(tokens)))
            match self.randrange(8):
                case 0:
                    tokens = self._rearranged(tokens)
                case 1:
                    tokens[at] += self.choice(WORDS)
                case 2:
                    tokens[at] = self.choice(tokens)
                case 3:
                    tokens[at] = str(self.randrange(100))
                case _:
                    tokens[at] = self.choice(WORDS)
            text = "".join(tokens)
        return text

    def file(self, text):
        """Mostly still text, and half of the JSON still JSON, so that the damage gets past the first look."""
        if text.startswith(("{", "[{")) and self.random() < 0.5:
            return json.dumps(self.document(json.loads(text))).encode()
        return self.bytes(text.encode()) if self.random() < 0.15 else self.text(text).encode()

    def document(self, document):
        """Nested lists and dicts, in which a few members are missing, repeated or of any other type."""
        top = [deepcopy(document)]
        for _ in range(self._few()):
            holder, key = self.choice(list(_places(top)))
            if holder is not top and self.random() < 0.2:
                del holder[key]
            elif isinstance(holder[key], list) and self.random() < 0.5:
                holder[key] = self._rearranged(holder[key])
            else:
                holder[key] = self.choice(self.choice([INTEGERS, FLOATS, WORDS, [None, True, [], {}, [[]]]]))
        return top[0]

    def message(self, value, kind, share):
        """`value`, with that share of its fields at extremes that their types allow."""
        match kind:
            case inspect.Metadata():
                return self.message(value, kind.type, share)
            case inspect.UnionType() if isinstance(value, msgspec.Struct):
                kind = next(one for one in kind.types if getattr(one, "cls", None) is type(value))
        if isinstance(value, msgspec.Struct):
            fields = {
                one.name: self.message(getattr(value, one.name), one.type, share) for one in kind.fields
            }
            return kind.cls(**fields)
        if self.random() < share:
            return self._extreme(kind)
        if isinstance(kind, inspect.ListType):
            return [self.message(item, kind.item_type, share) for item in value]
        return value

    def _extreme(self, kind):
        match kind:
            case inspect.Metadata():
                return self._extreme(kind.type)
            case inspect.UnionType():
                return self._extreme(self.choice(kind.types))
            case inspect.LiteralType():
                return self.choice(kind.values)
            case inspect.BoolType():
                return self.random() < 0.5
            case inspect.IntType() | inspect.FloatType():
                numbers = INTEGERS if isinstance(kind, inspect.IntType) else FLOATS
                most = kind.le if kind.lt is None else kind.lt - 1
                if most is None:
                    return self.choice(numbers)
                return self.choice([kind.ge, most, *(one for one in numbers if kind.ge <= one <= most)])
            case inspect.StrType():
                return self.choice(self.choice([STRINGS, WORDS]))[: kind.max_length]
            case inspect.ListType() | inspect.VarTupleType():
                return [self._extreme(kind.item_type) for _ in range(self.randrange(3))][: kind.max_length]
            case inspect.TupleType():
                return [self._extreme(one) for one in kind.item_types]
            case inspect.DictType():
                return {self._extreme(kind.key_type): self._extreme(kind.value_type)}
            case inspect.StructType():
                return kind.cls(**{field.name: self._extreme(field.type) for field in kind.fields})
            case inspect.NoneType():
                return None
        raise NotImplementedError(kind)

    def _few(self):
        return self.choice([1, 1, 1, 2, 2, 3, 6])

    def _rearranged(self, parts):
        at = self.randrange(len(parts) + 1)
        before, one, after = parts[:at], parts[at : at + 1], parts[at + 1 :]
        return self.choice(
            [before, after, before + after, before + one + deepcopy(one) + after, one + before + after]
        )


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], list | dict):
            yield from _places(holder[key])
