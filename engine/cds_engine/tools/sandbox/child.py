"""The sandboxed process. It runs as a script, with the standard library alone; its argument is the control socket.

Each message from the parent is a length and a marshalled dict: first the policy, then one request for each run.
Each reply is one line: the request's id, then hex-encoded UTF-8 fields.
"""

import _thread
import ctypes
import linecache
import marshal
import os
import resource
import site
import stat
import struct
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
lazy import ast
lazy from importlib.util import spec_from_file_location
lazy from typing import Any

_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIR, _ALL_ABI_1_RIGHTS = 1 << 1, 1 << 2, 1 << 3, (1 << 13) - 1
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER, _SIGKILL = 1, 22, 38, 2, 9
_CAPABILITY_VERSION_3 = 0x20080522
_MAX_FRAME_COUNT = 4

_libc = ctypes.CDLL(None, use_errno=True)
_compiled_sources: list[str] = []


def call_libc(description: str, function_name: str, *arguments: object) -> int:
    converted = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function_name)(*converted)
    if result < 0:
        sys.exit(f"{description} failed: {os.strerror(ctypes.get_errno())}")
    return result


def restrict_on_linux(policy: dict[str, Any]) -> None:
    """Landlock and seccomp bind the calling thread and its descendants, so no other thread may exist yet."""
    call_libc("PR_SET_NO_NEW_PRIVS", "prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    ruleset = call_libc("Landlock", "syscall", _LANDLOCK_CREATE_RULESET, struct.pack("Q", _ALL_ABI_1_RIGHTS), 8, 0)
    rules = [(path, _READ_FILE | _READ_DIR) for path in policy["readable_paths"]]
    rules += [(path, _READ_DIR) for path in policy["listable_paths"]]
    for path, rights in [*rules, (os.devnull, _READ_FILE | _WRITE_FILE)]:
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            continue
        rule = struct.pack(
            "=Qi", rights if stat.S_ISDIR(os.fstat(descriptor).st_mode) else rights & ~_READ_DIR, descriptor
        )
        call_libc(f"Landlock rule for {path}", "syscall", _LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
        os.close(descriptor)
    call_libc("Landlock", "syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    call_libc("capset", "capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    # If the parent is dead already, no code runs: it sends the first request only after our reply to the policy.
    call_libc("PR_SET_PDEATHSIG", "prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    instructions = ctypes.create_string_buffer(policy["seccomp_filter"])
    program = struct.pack("HP", len(policy["seccomp_filter"]) // 8, ctypes.addressof(instructions))
    call_libc("seccomp", "prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def restrict_process(policy: dict[str, Any]) -> None:
    for name, limit in policy["resource_limits"].items():
        hard_limit = resource.getrlimit(getattr(resource, name))[1]
        if hard_limit != resource.RLIM_INFINITY:
            limit = min(limit, hard_limit)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    if "seatbelt_profile" in policy:
        call_libc("Seatbelt", "sandbox_init", policy["seatbelt_profile"].encode(), 0, ctypes.byref(ctypes.c_char_p()))
    else:
        restrict_on_linux(policy)


class LibraryFinder:
    """Imports the permitted third-party modules without listing site-packages or running its .pth files."""

    def __init__(self, origins: dict[str, str]) -> None:
        self._origins = origins

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._origins[name]) if name in self._origins else None


def configure_python(origins: dict[str, str]) -> None:
    source_to_code = SourceFileLoader.source_to_code

    def record_compilation(loader: SourceFileLoader, *arguments: Any, **keywords: Any) -> Any:
        _compiled_sources.append(loader.path)
        return source_to_code(loader, *arguments, **keywords)

    SourceFileLoader.source_to_code = record_compilation  # type: ignore[assignment,method-assign]
    sys.meta_path.append(LibraryFinder(origins))
    sys.argv[:] = ["main.py"]
    sys.setrecursionlimit(100_000)
    sys.set_int_max_str_digits(0)
    # A thread would otherwise reserve as much address space as the main thread's stack limit.
    _thread.stack_size(16 * 2**20)
    site.setquit()
    for name in ("PWD", "OLDPWD", "SHLVL", "_"):  # set by the shell that started this process
        os.environ.pop(name, None)


def execute_source(source: str, filename: str, namespace: dict[str, Any], is_script: bool) -> str:
    """Run `source`. Unless `is_script`, return the repr of its last expression."""
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)
    if is_script:
        exec(compile(source, filename, "exec"), namespace)
        return ""
    tree = ast.parse(source, filename)
    last_statement = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, filename, "exec"), namespace)
    if isinstance(last_statement, ast.Expr):
        value = eval(compile(ast.Expression(last_statement.value), filename, "eval"), namespace)
        if value is not None:
            sys.modules["builtins"].__dict__["_"] = value
            return repr(value)
    return ""


def format_frames(error: BaseException) -> str:
    """Return the innermost distinct lines of the traceback that are in the submitted code."""
    locations = []
    traceback = error.__traceback__
    while traceback:
        code = traceback.tb_frame.f_code
        locations.append((code.co_filename, traceback.tb_lineno, code.co_name))
        traceback = traceback.tb_next
    if isinstance(error, SyntaxError):
        locations.append((error.filename or "", error.lineno or 0, "<module>"))
    own_locations = [location for location in dict.fromkeys(locations) if location[0].startswith("<block ")]
    return "".join(
        f"{filename[1:-1]}, line {line_number}{'' if name == '<module>' else f', in {name}'}: "
        f"{linecache.getline(filename, line_number or 0).strip()[:200]}\n"
        for filename, line_number, name in own_locations[-_MAX_FRAME_COUNT:]
    )


def run_request(request: dict[str, Any], filename: str, namespace: dict[str, Any]) -> tuple[str, str, str]:
    """Return the value, the exception and the error of a ProgramResult."""
    try:
        return execute_source(request["source"], filename, namespace, request["is_script"]), "", ""
    except BaseException as error:
        message = error.msg if isinstance(error, SyntaxError) else str(error)
        # numpy raises a private subclass.
        name = "MemoryError" if isinstance(error, MemoryError) else type(error).__name__
        exception = f"{name}: {message}"[:1000] if message else name
        is_success = isinstance(error, SystemExit) and error.code in (None, 0)
        return "", exception, "" if is_success else format_frames(error) + exception


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream:
                stream.flush()
        except OSError, ValueError, AttributeError:  # the code closed or replaced the stream
            continue


def main() -> None:
    # The descriptor stays open until the process ends, which is how the parent detects the end.
    control = int(sys.argv[1])
    reader, writer = open(control, "rb", closefd=False), open(control, "wb", closefd=False)  # noqa: SIM115

    def receive_message() -> Any:
        header = reader.read(8)
        return marshal.loads(reader.read(int.from_bytes(header))) if header else None

    def send_reply(request_id: str, *fields: str) -> None:
        encoded = [field.encode(errors="replace").hex() for field in (*fields, "\n".join(_compiled_sources))]
        _compiled_sources.clear()
        writer.write(f"{' '.join([request_id, *encoded])}\n".encode())
        writer.flush()

    policy = receive_message()
    restrict_process(policy)
    configure_python(policy["modules"])
    module = sys.modules[policy["module_name"]] = type(sys)(policy["module_name"])
    if policy["is_interactive"]:
        ast.parse("")  # resolves the lazy import before the first block
    send_reply(policy["id"], "", "", "")
    block_number = 0
    while request := receive_message():
        block_number += 1
        fields = run_request(request, f"<block {block_number}>", vars(module))
        flush_streams()
        send_reply(request["id"], *fields)
        if request["is_script"]:
            return


if __name__ == "__main__":
    main()
