"""Load a model only when a job needs one, and cache it for the next job."""

import gc
import shutil
from dataclasses import replace
from pathlib import Path

from mcqa_core.store.progress import get_work_directory
from precompute.engine.decoder import Decoder
from precompute.engine.self_check import check_decoder
from precompute.jobs.job import Job
from precompute.jobs.runner import execute_job
from precompute.models.checkpoint import Checkpoint
from precompute.models.devices import Hardware
from precompute.models.loading import place_and_load_model


def load_decoder(hardware: Hardware, checkpoint: Checkpoint, precision: str) -> Decoder:
    """Loads and checks a model. Most that overflow fp16, such as Gemma 3, do so in the check."""
    decoder = Decoder(place_and_load_model(hardware, checkpoint, precision))
    check_decoder(decoder, checkpoint.tokenizer)
    return decoder


class ModelLoader:
    def __init__(self) -> None:
        self._decoders: dict[object, Decoder] = {}
        """At most one."""

    def load(self, job: Job) -> Decoder:
        assert job.checkpoint, "a model that the user loaded needs no loader"
        precision, is_fp16 = job.settings.precision, job.settings.arithmetic == "float16"
        hardware = replace(Hardware.from_device(job.request.device), allows_fp16=is_fp16)
        if (key := (job.settings.model, precision, hardware)) not in self._decoders:
            self._decoders.clear()
            gc.collect()  # before free memory is measured
            self._decoders[key] = load_decoder(hardware, job.checkpoint, precision)
        return self._decoders[key]

    def run_job(self, job: Job) -> Path:
        """Returns the results file. On `Fp16Overflow`, reruns in fp32 and returns that run's."""

        def run_on(hardware: Hardware, job: Job = job) -> Path:
            if not hardware.allows_fp16:
                shutil.rmtree(get_work_directory(job.path), ignore_errors=True)
                settings = job.settings.model_copy(update={"arithmetic": "float32"})
                job = replace(job, settings=settings)
            execute_job(job, self.load)
            return job.path

        return Hardware.from_device(job.request.device).run_with_fp32_fallback(run_on)
