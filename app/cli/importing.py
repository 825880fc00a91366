def import_table() -> None:
    """Report on a table."""
