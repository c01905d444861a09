"""The kit that builds every offline HTML report. It needs the `report` extra.

    page = Page("Training report", subtitle="purity from pan1.csv")
    page.verdict("pass", "Beats the baseline", "Held-out RMSE is 0.31 against 0.52.")
    page.section("Scores")
    page.facts({"Rows": 12000, "RMSE": 0.31})
    page.table(["Model", "RMSE", "Result"], [["elm", 0.31, Mark("pass", "best")]])
    with page.figure("Prediction against the lab") as figure:
        figure.subplots().plot(times, values, label="纯度")
    page.save(Path("report.html"))

Every text is escaped: there is no way to pass markup.
"""

from edgectl.pages.figures import COLOURS, FAIL, FAINT, INK, PASS, WARN
from edgectl.pages.page import Mark, Page, format_number

__all__ = ["COLOURS", "FAIL", "FAINT", "INK", "PASS", "WARN", "Mark", "Page", "format_number"]
