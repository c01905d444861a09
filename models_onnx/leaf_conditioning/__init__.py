"""The conditioning line's two regressions, their chain, and the published formulas."""
