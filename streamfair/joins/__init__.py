"""Joins by id: repeats, late labels and people, with the hashing and erasure of ids."""
