"""Unpacking LiveCodeBench's test cases."""

import base64
import json
import pickletools
import zlib
from dataclasses import dataclass

from cds_engine import CdsError
from cds_tui.bench.question import CaseTests

MAX_UNPACKED_BYTES = 512 * 2**20
_FRAMING_OPCODES = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}


@dataclass(frozen=True)
class Case:
    input: str
    output: str


def unpack_cases(tests: CaseTests) -> list[Case]:
    try:
        records = [case for packed in tests.packed for case in json.loads(_decode_json_text(packed))]
        cases = [Case(case["input"], case["output"]) for case in records]
        for case in cases:
            if not (isinstance(case.input, str) and isinstance(case.output, str)):
                raise ValueError("an input or output is not text")
            if tests.function:
                json.loads(case.output)
    except (ValueError, KeyError, TypeError, RecursionError, zlib.error) as error:
        raise CdsError(f"the test cases are corrupt ({error}).") from error
    return cases


def _decode_json_text(packed: str) -> str:
    """Private cases are JSON in a compressed pickle. Unpickling can run code, so its opcodes are only listed."""
    if packed.lstrip().startswith("["):
        return packed
    inflater = zlib.decompressobj()
    pickled = inflater.decompress(base64.b64decode(packed), MAX_UNPACKED_BYTES)
    if inflater.unconsumed_tail:
        raise CdsError(f"the test cases unpack to over {MAX_UNPACKED_BYTES // 2**20} MB.")
    if not inflater.eof:
        raise ValueError("they are truncated")
    text = None
    for opcode, argument, _ in pickletools.genops(pickled):
        if text is None and "UNICODE" in opcode.name:
            text = str(argument)
        elif opcode.name not in _FRAMING_OPCODES:
            raise ValueError("their pickle contains more than one plain string")
    return text or ""
