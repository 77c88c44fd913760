"""Models behind one protocol: hosted, OpenAI-compatible and embedded."""
