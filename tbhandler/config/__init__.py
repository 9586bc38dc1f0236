"""From an INI file to checked settings."""
