"""Sessions on disk: the journal, the session store, forks and attachments."""
