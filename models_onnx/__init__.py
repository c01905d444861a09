"""The shipped models, and the recipes that rebuild them from seeded simulations."""
