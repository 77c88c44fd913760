import struct

_ALLOW_EVERY_SYSCALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)


def break_sandbox(monkeypatch):
    """Make seccomp ineffective with no error, so that only the self-test can detect it."""
    monkeypatch.setattr("cds_engine.tools.sandbox.seccomp.build_filter", lambda machine, pid: _ALLOW_EVERY_SYSCALL)
    monkeypatch.setattr("cds_engine.tools.sandbox.self_test._has_passed", False)
