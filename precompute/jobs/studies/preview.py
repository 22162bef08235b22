"""List a study's cells and their memory and disk needs, without downloading any weights."""

from collections.abc import Sequence

import torch
from rich.text import Text

from mcqa_core.errors import UserError
from precompute.jobs.added_passes import list_enabled_passes
from precompute.jobs.request import Request
from precompute.jobs.studies.local import group_by_weights
from precompute.models.checkpoint import Checkpoint
from precompute.models.hub import HubRepository
from precompute.models.placement import GB, Footprint
from precompute.terminal import print_result


def preview_cells(cells: Sequence[Request]) -> None:
    errors = []
    for group in group_by_weights(cells):
        try:
            requirements = _describe_requirements(group[0])
        except UserError as error:
            errors.append(str(error))
            requirements = "unavailable"
        print_result(Text.assemble((group[0].model, "bold"), f": {requirements}"))
        for cell in group:
            pass_names = [added_pass.name for added_pass in list_enabled_passes(cell)]
            print_result(Text(" + ".join([f"  {cell.source_name}", *pass_names])))
    print_result(Text(f"Cells: {len(cells)}. Memory is for hardware that computes in bf16."))
    if errors:
        raise UserError("\n".join(["Some models cannot be used:", *dict.fromkeys(errors)]))


def _describe_requirements(cell: Request) -> str:
    checkpoint = Checkpoint.find(cell.model, cell.revision, cell.adapter)
    precision = checkpoint.resolve_precision(cell.precision)
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    memory_gb = Footprint.estimate(checkpoint.config, precision, dtype).total_bytes / GB
    disk = "a local directory"
    if remotes := [item for item in checkpoint.repositories if isinstance(item, HubRepository)]:
        files = [file for repository in remotes for file in repository.list_weight_sizes()]
        missing_gb = sum(size for size, is_missing in files if is_missing) / GB
        disk = f"{sum(size for size, _ in files) / GB:.1f} GB of disk, {missing_gb:.1f} GB to fetch"
    return f"{precision}, {memory_gb:.1f} GB of memory, {disk}"
