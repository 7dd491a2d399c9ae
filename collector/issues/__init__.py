"""The lifecycle of issues, and the alerts that it causes."""
