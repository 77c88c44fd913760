"""The terminal front ends of cds."""
