def receipt() -> None:
    """Write a receipt."""
