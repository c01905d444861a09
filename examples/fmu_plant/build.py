"""Make tank.fmu beside this file: `python build.py 2` for FMI 2, or `python build.py 3`. It needs `cc`."""

import argparse
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import fmpy

HEADERS = Path(fmpy.__file__).with_name("c-code")


def refusals(version: int, source: str) -> str:
    """An FMU must export every function of the standard. Those that the source lacks answer with an error."""
    names = re.findall(r"Export \w+TYPE\s+(\w+);", (HEADERS / f"fmi{version}Functions.h").read_text())
    return "".join(f"int {name}() {{ return 3; }}\n" for name in names if f" {name}(" not in source)


def build(folder: Path, version: int) -> None:
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    with TemporaryDirectory() as scratch, ZipFile(folder / "tank.fmu", "w") as fmu:
        library, rest = Path(scratch, "tank.so"), Path(scratch, "rest.c")
        rest.write_text(refusals(version, (folder / "tank.c").read_text()))
        options = ["-shared", "-fPIC", f"-DFMI={version}", f"-I{HEADERS}"]
        subprocess.run(["cc", *options, folder / "tank.c", rest, "-o", library, "-lm"], check=True)
        fmu.write(library, f"binaries/{platform}/tank.so")
        fmu.write(folder / f"fmi{version}.xml", "modelDescription.xml")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=int, choices=(2, 3), help="the version of the FMI standard")
    build(Path(__file__).parent, parser.parse_args().version)
