"""This process's place in a run started by `torchrun` or `accelerate launch`."""

import os


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "MASTER_ADDR" in os.environ else 1


def process_rank() -> int:
    return int(os.environ.get("RANK", "0")) if process_count() > 1 else 0


def is_main_process() -> bool:
    """Only the main process prints and writes results."""
    return process_rank() == 0
