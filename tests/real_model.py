"""SmolLM2-135M-Instruct for tests marked `real_model`, downloaded once and cached between runs.

Import the fixtures that a test needs: `from tests.real_model import real_model_id  # noqa: F401`.
"""

import asyncio
import os
from pathlib import Path

import platformdirs
import pytest

from cds_engine.core.model_spec import ModelSpec
from cds_engine.models.embedded import catalog
from cds_engine.models.embedded.model import EmbeddedModel

REAL_MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_DIRECTORY = Path(os.environ.get("CDS_TEST_MODELS") or platformdirs.user_cache_path("cds-tests"))


async def _download_model():
    model = EmbeddedModel(ModelSpec(id=REAL_MODEL))
    await model.prepare(lambda loading: None)
    await model.close()


@pytest.fixture
def real_model_id(home):
    """Return the model id, with its file symlinked into the test's CDS_HOME so that subprocesses find it too."""
    source = catalog.source_of(REAL_MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CDS_HOME", str(CACHE_DIRECTORY))
        if not source.find_local_file():
            asyncio.run(_download_model())
        cached_path = source.find_local_file()
    source.directory.mkdir(parents=True, exist_ok=True)
    source.converted_file.symlink_to(cached_path)
    return REAL_MODEL
