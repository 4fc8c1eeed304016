"""Utilities shared by all packages: settings, validation, flattening, JIT and serialisation."""
