"""The sections of the report. Each is a function from the subject to figures."""
