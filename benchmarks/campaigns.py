"""`edgectl hil campaign` on each plant, with its report: one run of the learned strategy, and ten."""

from tempfile import TemporaryDirectory

from benchmarks.table import show
from benchmarks.timing import COST_HEADER, EDGECTL, cost

PLANTS = ("sugar_pan", "drum_dryer", "leaf_conditioning", "aluminium_cell", "lumber_kiln")


def row(plant, runs):
    words = ["hil", "campaign", plant, "--strategy", "learned", "--runs", runs]
    with TemporaryDirectory() as folder:
        return [plant, runs, *cost(EDGECTL, *words, folder=folder)]


def main():
    rows = [row(plant, runs) for plant in PLANTS for runs in (1, 10)]
    show("Campaigns of the learned strategy, on every core", ["Plant", "Runs", *COST_HEADER], rows)


if __name__ == "__main__":
    main()
