import pytest

from . import answers


@pytest.fixture(scope="session")
def released_data(tmp_path_factory):
    return answers.unpack_collections(tmp_path_factory.mktemp("released"))
