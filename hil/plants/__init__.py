"""The shipped plants, one package each."""
