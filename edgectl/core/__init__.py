"""The deterministic controller step. Nothing here does I/O."""
