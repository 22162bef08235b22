"""Data sets on the Hugging Face Hub: the files of two domains, and any that a user names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcqa_core.errors import UserError

DATASET = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([^:]*))?(?::([^:]+))?")
USUAL_SPLITS = ("test", "validation", "dev", "train")


@dataclass(frozen=True)
class HubFile:
    """One file of a data set on the Hugging Face Hub."""

    repo: str
    filename: str

    def fetch(self) -> Path:
        """Download the file, or find it in the Hub's cache when offline."""
        remedy = f"give a local copy of {self.filename} with --source FILE"
        try:
            from huggingface_hub import hf_hub_download
        except ImportError as error:
            raise UserError(f"Install huggingface-hub to get {self.repo}, or {remedy}.") from error
        try:
            # A cached copy serves once that time is up. Without one, the client waits on.
            file = hf_hub_download(self.repo, self.filename, repo_type="dataset", etag_timeout=5)
            return Path(file)
        except Exception as error:  # the Hub client also passes on its HTTP library's errors
            raise UserError(
                f"Could not get the data set {self.repo} from the Hugging Face Hub or its cache "
                f"({_cause(error)}). Run once with network access and HF_HUB_OFFLINE unset, "
                f"or {remedy}."
            ) from error


ARC_EASY = HubFile("allenai/ai2_arc", "ARC-Easy/test-00000-of-00001.parquet")
TOEFL = HubFile("wordlevel/toefl-essential-vocabulary-1k", "toefl_essential_vocabulary.json")


def read_split(dataset: str) -> tuple[str, list[dict[str, Any]], tuple[str, ...]]:
    """The name, rows and notes of `OWNER/NAME[:CONFIG][:SPLIT]`. A usual split needs no config."""
    from mcqa_core.questions.reading.arrow import convert_batches

    if not (parts := DATASET.fullmatch(dataset)):
        raise UserError("--dataset takes OWNER/NAME[:CONFIG][:SPLIT], as in cais/mmlu:anatomy.")
    repo, config, split = parts.groups()
    if split is None and config in USUAL_SPLITS:
        config, split = None, config
    try:
        import datasets
    except ImportError as error:
        raise UserError("--dataset needs a library: pip install datasets") from error
    config_name = config or _get_default_config(repo)
    try:
        splits = datasets.load_dataset(f"hf://datasets/{repo}", config_name)  # never a local path
    except Exception as error:  # the library also raises those of its HTTP client and parsers
        raise UserError(f"it cannot be read from the Hub or cache ({_cause(error)}).") from error
    chosen = split or next((name for name in USUAL_SPLITS if name in splits), next(iter(splits)))
    if chosen not in splits:
        raise UserError(f"it has no split '{chosen}'. Its splits are {', '.join(splits)}.")
    notes = (f"This is the split '{chosen}', of {', '.join(splits)}.",) if len(splits) > 1 else ()
    name = "-".join(filter(None, (repo.partition("/")[2], config, split)))
    return name, convert_batches(splits[chosen].data.to_batches()), () if split else notes


def _get_default_config(repo: str) -> str | None:
    """From the data set's card. Offline, `datasets` would take whichever config is cached."""
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCard

    try:
        card = DatasetCard.load(HubFile(repo, "README.md").fetch())
        configs = MetadataConfigs.from_dataset_card_data(card.data)
        default = configs.get_default_config_name()
    except Exception:  # no usable card: `load_dataset` finds this config, or reports the cause
        return "default"
    if configs and not default:
        raise UserError(f"give a config, as in {repo}:CONFIG. It has {', '.join(configs)}.")
    return default


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
