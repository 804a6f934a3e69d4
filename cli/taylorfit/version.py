"""The release number, which is part of every run's ID."""

VERSION = "0.2.0"
