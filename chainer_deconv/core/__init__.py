"""Arguments, errors, settings and other things that need no device."""
