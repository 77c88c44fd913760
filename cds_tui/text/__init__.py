"""Escaping, parsing and layout of user and model text. This package does not import Textual."""
