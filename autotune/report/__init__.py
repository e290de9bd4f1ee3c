"""The trial record as one HTML page, or as CSV. docs/report.md describes both."""
