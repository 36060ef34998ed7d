import pytest

from taskberth.errors import UsageError
from taskberth.sources.documents import read_object


def test_yaml_under_another_name_is_refused_with_the_place_and_the_remedy(tmp_path):
    (path := tmp_path / "inputs.txt").write_text("\nsample: NA12878")
    with pytest.raises(UsageError, match=r"not JSON .*line 2.* in \.yaml"):
        read_object(str(path), "the inputs")
