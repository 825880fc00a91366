def verify() -> None:
    """Check an export."""
