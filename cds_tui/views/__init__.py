"""Presentation of a session, independent of the front end: transcript, diff, labels, charts and replay."""
