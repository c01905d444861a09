"""The demo: a plant, a broker, the console and the real daemon on a faster clock."""
