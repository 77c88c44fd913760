import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.scripted import script_errors

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

# Under nohup or in a background job, child processes would inherit an ignored signal. A handler is not inherited.
for signal_number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, lambda *_: None)

PUBLIC_DATA = Path(os.environ.get("CDS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Isolate every test from the user's files, settings and API keys."""
    for name in list(os.environ):
        if name.startswith("CDS_") or name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CDS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def fail_on_script_errors():
    script_errors.clear()
    yield
    assert not script_errors


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are absent; set CDS_TEST_DATA to their directory")
    return PUBLIC_DATA
