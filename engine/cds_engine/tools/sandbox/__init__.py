"""A CPython child process that restricts itself before it runs any untrusted code."""
