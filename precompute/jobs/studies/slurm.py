"""Submit a study's cells to Slurm as one job array."""

import shutil
from collections.abc import Sequence

import submitit

from mcqa_core.errors import UserError
from precompute.jobs.request import Request
from precompute.jobs.studies.study import SlurmConfig
from precompute.terminal import print_message


class CellTask(submitit.helpers.Checkpointable):
    """Requeued unchanged on pre-emption or at the time limit: its journal is its checkpoint."""

    def __call__(self, request: Request) -> None:
        from precompute.jobs.studies.local import run_cells  # the login node need not load torch

        run_cells([request])


def submit_cells(cells: Sequence[Request], slurm: SlurmConfig) -> None:
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch here. Run this on a login node, or omit --slurm.")
    log_directory = cells[0].out.expanduser() / "slurm"
    executor = submitit.SlurmExecutor(folder=log_directory, max_num_timeout=20)
    executor.update_parameters(
        job_name="mcqa-lens",
        partition=slurm.partition,
        account=slurm.account,
        time=slurm.get_minutes(),  # submitit computes with it when the limit is near
        mem=slurm.memory,
        cpus_per_task=slurm.cpus,
        gres=f"gpu:{slurm.gpus}" if slurm.gpus else None,
        additional_parameters={"requeue": True, **slurm.sbatch},
    )
    try:
        jobs = executor.map_array(CellTask(), cells)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(
            f"Slurm refused the jobs. Check the study's [slurm] table. {error}"
        ) from error
    for job, cell in zip(jobs, cells, strict=True):
        print_message(f"Job {job.job_id}: {cell.title}")
    print_message(f"Logs go to {log_directory}. Submitting again computes only what is missing.")
