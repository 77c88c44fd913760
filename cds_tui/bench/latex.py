"""Comparing formulas with math-verify.

Its own time limit is a signal, which reaches only the main thread and cannot stop a long power, so it runs in a
process of its own that can be killed. That also keeps sympy's import out of this one.
"""

import atexit
import functools
import importlib.util
import json
import re
import subprocess
import sys
import threading
lazy import faulthandler

lazy from math_verify import LatexExtractionConfig, parse, verify

from cds_engine import CdsError

COMPARE_TIMEOUT = 10.0
_START_TIMEOUT = 120.0
_SYMBOLS = str.maketrans(
    {"²": "^2", "³": "^3", "°": r"^\circ", "π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "∪": r"\cup "}
    | dict.fromkeys("×·", r"\cdot ")
)


def check_latex() -> None:
    if importlib.util.find_spec("math_verify") is None:
        raise CdsError("Grading formulas needs math-verify; in a clone of cds, run: pip install '.[bench]'")


@functools.lru_cache(maxsize=1024)
def is_same_formula(gold: str, answer: str) -> bool:
    """Return False on a timeout too. Thread-safe."""
    return _comparer.compare(_convert_to_latex(gold), _convert_to_latex(answer))


def _convert_to_latex(text: str) -> str:
    """Chat models also write formulas in Unicode or as in Python."""
    text = re.sub(r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}", text.replace("**", "^"))
    text = re.sub(r"(?<![\\a-z])pi\b", "π", text)
    return text.translate(_SYMBOLS)


class _Comparer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def compare(self, gold: str, answer: str) -> bool:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            return self._send_request(gold, answer, COMPARE_TIMEOUT)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _start(self) -> None:
        check_latex()
        self.stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if not self._send_request("x+x", "2x", _START_TIMEOUT):
            self.stop()
            raise CdsError("math-verify does not work here; reinstall it with: pip install -U math-verify")

    def _send_request(self, gold: str, answer: str, timeout: float) -> bool:
        process = self._process
        assert process and process.stdin and process.stdout
        timer = threading.Timer(timeout, process.kill)
        timer.daemon = True
        timer.start()
        try:
            process.stdin.write(json.dumps([gold, answer]).encode() + b"\n")
            process.stdin.flush()
            verdict = process.stdout.readline()
        finally:
            timer.cancel()
        if not verdict:
            self.stop()
        return verdict.strip() == b"True"


def _serve_requests() -> None:
    for line in sys.stdin:
        # Ends a stuck comparison even if the parent has died.
        faulthandler.dump_traceback_later(_START_TIMEOUT, exit=True)
        gold, answer = (
            parse(f"$\\boxed{{{text}}}$", [LatexExtractionConfig()], parsing_timeout=None) for text in json.loads(line)
        )
        print(verify(gold, answer, timeout_seconds=None), flush=True)
        faulthandler.cancel_dump_traceback_later()


_comparer = _Comparer()
atexit.register(_comparer.stop)

if __name__ == "__main__":
    _serve_requests()
