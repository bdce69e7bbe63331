"""The run folder. docs/runs.md gives its format."""
