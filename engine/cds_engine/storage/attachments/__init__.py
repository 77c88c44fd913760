"""Attachments: reading and describing files, storing them with a session, and presenting them to a model."""
