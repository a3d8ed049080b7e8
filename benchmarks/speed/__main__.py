"""The CPU time and memory of every feature, through each interface, on small and large files.

Run: OMP_NUM_THREADS=1 python -m benchmarks.speed DATA WORK [--only TABLE ...] [--rounds N]
DATA holds melanoma/{train,test}, Kather's tiles in colorectal/, and in formats/: pydicom-data's
RG1_J2KI.dcm, OpenSlide's cmu_small_region.svs and patient_25_R1.mp4 of COVID-BLUES. WORK keeps the
files and small models that are made of them. The `engines` table needs OpenVINO, and
`pip install --no-deps openvino` leaves out its telemetry.
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

from benchmarks.speed.workbench import Workbench

TABLES = ("engines", "files", "answers", "commands", "finetuning")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("work", type=Path)
parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
parser.add_argument("--rounds", type=int, default=3)
given = parser.parse_args()
if os.environ.get("OMP_NUM_THREADS") != "1":
    raise SystemExit("Set OMP_NUM_THREADS=1, or idle threads would count as work.")
os.environ["DUBITO_QUIET"] = "1"
bench = Workbench(given.data.resolve(), given.work.resolve())
for table in given.only:
    import_module(f"benchmarks.speed.{table}").measure(bench, given.rounds)
    print()
