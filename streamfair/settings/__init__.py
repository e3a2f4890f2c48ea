"""Typed tables of settings, for the config and for the connectors that it names."""

from streamfair.settings.tables import Settings, check_known, convert, known_part, suggest

__all__ = ["Settings", "check_known", "convert", "known_part", "suggest"]
