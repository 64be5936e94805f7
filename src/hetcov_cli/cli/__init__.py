"""Options and exit codes. Only this package knows click."""
