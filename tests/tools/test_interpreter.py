import asyncio
import os
import subprocess
import sys

import openpyxl
import pytest

from cds_engine.errors import CdsError
from cds_engine.tools import Interpreter, Limits, list_libraries, run_program

SMALL_LIMITS = Limits(memory_bytes=256 * 2**20, output_bytes=10_000)


async def test_blocks_share_variables_and_show_their_last_expression(interpreter):
    assert (await interpreter.run("x = 6\nx")).output == "6\n"
    result = await interpreter.run("print('é', end='')\n1 + 1\nx * 7")
    assert (result.output, result.value, result.error, result.fallback_notice) == ("é\n42\n", "42", "", "")
    assert (await interpreter.run("None")).output == ""


async def test_an_error_is_a_short_traceback_and_keeps_the_variables(interpreter):
    await interpreter.run("import json\ndef load(text):\n    return json.loads(text)")
    result = await interpreter.run("print('before')\nload('')")
    assert result.format_transcript().splitlines() == [
        "before",
        "block 2, line 2: load('')",
        "block 1, line 3, in load: return json.loads(text)",
        "JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
    ]
    assert (await interpreter.run("x +")).error == "block 3, line 1: x +\nSyntaxError: invalid syntax"
    assert len((await interpreter.run("def f(): f()\nf()")).error) < 200
    assert (await interpreter.run("load('1')")).value == "1"


@pytest.mark.parametrize(
    "source",
    [
        "'\ud800'",
        "x = 1\0",
        "(" * 500,
        "input()",
        "raise KeyboardInterrupt",
        "class E(Exception):\n    def __str__(self): raise self\nraise E",
    ],
    ids=ascii,
)
async def test_invalid_code_is_an_error_result(interpreter, source):
    result = await interpreter.run(source)
    assert result.error.encode()
    assert (await interpreter.run("1")).value == "1"


async def test_libraries_read_attachments_by_name(tmp_path):
    assert list_libraries() == ["sympy", "numpy", "pandas", "scipy", "openpyxl"]
    (tmp_path / "stored-1").write_text("a,b\n1,2\n3,4\n")
    workbook = openpyxl.Workbook()
    for row in (["a"], [5], [6]):
        workbook.active.append(row)
    workbook.save(tmp_path / "stored-2")
    with Interpreter(
        {"my data.csv": tmp_path / "stored-1", "old/t.xlsx": tmp_path / "stored-2"}, timeout=120
    ) as python:
        for source, expected in [
            ("open('my data.csv').readline()", r"'a,b\n'"),
            ("from pathlib import Path\nPath('my data.csv').stat().st_size", "12"),
            ("import pandas as pd\nint(pd.read_csv('my data.csv').b.sum())", "6"),
            ("int(pd.read_excel('old/t.xlsx').a.sum())", "11"),
            ("pd.Timestamp('2020-01-01', tz='UTC').tz_convert('Asia/Tokyo').hour", "9"),
            ("import sympy\nsympy.factorint(12)", "{2: 2, 3: 1}"),
            ("import scipy.linalg\nfloat(scipy.linalg.det([[2, 0], [0, 3]]))", "6.0"),
        ]:
            assert (await python.run(source)).format_transcript() == expected
        for source in ("open('my data.csv', 'a')", "import os\nos.remove('my data.csv')", "open('new.txt', 'w')"):
            assert (await python.run(source)).exception_type == "PermissionError"
        directory = (await python.run("print(os.getcwd(), end='')")).output
        assert os.listdir(directory)  # noqa: PTH208
    assert not os.access(directory, os.F_OK)


@pytest.mark.parametrize("names", [["../a"], ["/tmp/a"], [""], ["a\0"], ["a", "a/b"], ["a", "./a"]])
def test_an_unsafe_attachment_name_is_rejected(tmp_path, names):
    (tmp_path / "file").touch()
    with pytest.raises(CdsError, match="name"):
        Interpreter(dict.fromkeys(names, tmp_path / "file"))


def test_a_directory_is_rejected_as_an_attachment(tmp_path):
    with pytest.raises(CdsError, match="not a regular file"):
        Interpreter({"a": tmp_path})


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("while True: pass", "Time limit exceeded: timeout=0.5 s."),
        ("import signal\nsignal.pause()", "Time limit exceeded: timeout=0.5 s."),
        ("while True: print('x' * 100)", "Output limit exceeded: 10,000 bytes."),
        ("'x' * 10**6", "Output limit exceeded: 10,000 bytes."),
        ("import ctypes\nctypes.string_at(0)", "The Python process was killed: Segmentation fault."),
        ("import os\nos._exit(0)", "The Python process exited with status 0."),
        (
            "import os, signal\n"
            "for fd in range(3, 1024):\n"
            "    try: os.write(fd, b'\\x80 invalid\\n')\n"
            "    except OSError: pass\n"
            "signal.pause()",
            "The Python process wrote an invalid reply to its control socket.",
        ),
    ],
)
async def test_the_interpreter_restarts_empty_and_reports_it(source, error):
    with Interpreter(timeout=0.5, limits=SMALL_LIMITS) as interpreter:
        await interpreter.run("x = 1")
        result = await interpreter.run(source)
        assert (result.error, result.restarted) == (error, True)
        assert "restarted" in result.format_transcript()
        result = await interpreter.run("x")
        assert (result.exception_type, result.restarted) == ("NameError", False)


async def test_output_before_a_timeout_is_kept():
    with Interpreter(timeout=0.5) as interpreter:
        assert (await interpreter.run("print('partial')\nwhile True: pass")).output == "partial\n"


async def test_the_memory_limit_is_named():
    result = await run_program("bytearray(300 * 2**20)", limits=SMALL_LIMITS)
    assert result.exceeded_limit == "memory"
    assert result.error.endswith("Memory limit exceeded: 256 MB.")


async def test_cancellation_kills_the_process(interpreter):
    pid = int((await interpreter.run("import os\nos.getpid()")).value)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(interpreter.run("while True: pass"), 0.05)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    result = await interpreter.run("os")
    assert (result.exception_type, result.restarted) == ("NameError", True)


async def test_closing_releases_every_descriptor():
    await run_program("")
    descriptors = os.listdir("/dev/fd")  # noqa: PTH208
    for iteration_count in range(12):
        with Interpreter() as interpreter:
            interpreter.start()
            for _ in range(iteration_count):
                await asyncio.sleep(0)
        with Interpreter() as interpreter:
            await interpreter.run("1")
    assert len(os.listdir("/dev/fd")) <= len(descriptors)  # noqa: PTH208


@pytest.mark.parametrize(
    "source",
    [
        "if __name__ == '__main__': print(input())",
        "import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read())",
        "print(open(0).read(), end='')\nexit()",
        "print(open('/dev/stdin').read(), end='')",
        "import os\nos.write(1, os.read(0, os.fstat(0).st_size))",
        "output = open(1, 'w')\noutput.write('42\\n')",
        "import atexit, sys\natexit.register(print, 42)\nprint('debug', file=sys.stderr)",
        "import threading\nthreading.stack_size(2**27)\nthreading.Timer(0.01, print, [42]).start()",
        "import functools, sys\nsys.setrecursionlimit(10**6)\n"
        "f = functools.cache(lambda n: n and f(n - 1) + 1)\nprint(f(100_042) - 100_000)",
        "import asyncio\nprint(asyncio.run(asyncio.to_thread(pow, 42, 1, 43)))",
    ],
)
async def test_a_script_runs_as_it_would_outside(source):
    result = await run_program(source, "42\n")
    assert (result.output, result.error) == ("42\n", "")


@pytest.mark.parametrize("source", ["exit(3)", "import os\nos._exit(3)"])
async def test_a_nonzero_exit_status_is_an_error(source):
    assert "3" in (await run_program(source)).error


async def test_monty_runs_the_code_if_the_self_test_fails(broken_sandbox, tmp_path):
    (tmp_path / "stored").write_text("40")
    with Interpreter({"n.txt": tmp_path / "stored"}, timeout=1, limits=SMALL_LIMITS) as interpreter:
        await interpreter.run("x = int(open('n.txt').read())")
        result = await interpreter.run("print('é'); x + 2")
        assert result.output == "é\n42\n"
        assert "starting a process was permitted" in result.fallback_notice
        assert "Monty" in result.fallback_notice
        assert (await interpreter.run(f"open({str(tmp_path / 'stored')!r}).read()")).error
        for source, limit in [
            ("while True: pass", "time"),
            ("print('x' * 20000)", "output"),
            ("[0] * 10**9", "memory"),
        ]:
            result = await interpreter.run(source)
            assert (result.exceeded_limit, result.restarted) == (limit, True)
    assert (await run_program("print(input())", "a\n")).output == "a\n"


@pytest.mark.parametrize("setup", ["", "seccomp.ARCHITECTURES.clear()"], ids=["cpython", "monty"])
def test_a_script_exits_cleanly_right_after_a_program(setup):
    script = f"""
import asyncio
from cds_engine.tools import Interpreter, run_program
from cds_engine.tools.sandbox import seccomp
{setup}
async def main():
    global unclosed
    unclosed = Interpreter()
    await unclosed.run("1")
    try:
        await asyncio.wait_for(run_program("while True: pass", timeout=600), 0.2)
    except TimeoutError:
        print((await run_program("print(42)")).output, end="")
asyncio.run(main())
"""
    finished = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "42\n", "")
