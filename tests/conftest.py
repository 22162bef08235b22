import sys
from inspect import signature

import pytest

END_TO_END_FIXTURES = {"llama", "wide_llama", "crossed_file"}
"""A test with such a parameter loads a saved model or writes a run, and shares neither."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks browser tests as `slow`, and each test but the first of its group.

    A group is a directory's end-to-end tests, or else the cases of one test function.
    """
    seen_groups = set()
    for item in items:
        is_end_to_end = not END_TO_END_FIXTURES.isdisjoint(signature(item.function).parameters)
        group = item.path.parent if is_end_to_end else item.nodeid.partition("[")[0]
        if group in seen_groups or "browser" in item.fixturenames:
            item.add_marker("slow")
        seen_groups.add(group)


@pytest.fixture(autouse=True)
def restore_main_module():
    """A page's test leaves its script as `__main__`, which a later child process would run."""
    main = sys.modules["__main__"]
    yield
    sys.modules["__main__"] = main


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    """Keep the catalog's cache out of the user's home, where the Hub's models stay."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The directory of a tiny random Llama."""
    from tests import tiny

    return tiny.save(tiny.random_model(), tmp_path_factory.mktemp("private") / "tiny-llama")


@pytest.fixture(scope="session")
def wide_llama(tmp_path_factory):
    """The same, wide enough for 8-bit and 4-bit weights to behave as in real models."""
    from tests import tiny

    return tiny.save(
        tiny.random_model(hidden_size=384), tmp_path_factory.mktemp("private") / "wide"
    )


@pytest.fixture(scope="session")
def crossed_file(tmp_path_factory):
    """Six option sets of four questions each."""
    from tests import tiny

    path = tmp_path_factory.mktemp("private") / "words.jsonl"
    return tiny.write_questions(path, tiny.crossed_rows(6))
