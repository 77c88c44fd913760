"""Models accessed through litellm, including Ollama."""

from cds_engine.models.hosted.model import HostedModel

__all__ = ["HostedModel"]
