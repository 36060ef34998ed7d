"""How the settings rename images and URIs."""

import json

import pytest

from taskberth.errors import SourceError, UsageError
from taskberth.settings import Settings
from taskberth.sources.image_names import ImageNames
from taskberth.sources.uris import Uris

ECR = "111122223333.dkr.ecr.eu-west-2.amazonaws.com"
TABLE = {
    "tools:*": "lab/tools:*",
    "tools:1": "lab/special:9",
    "*.amazonaws.com/own/*": "lab/*",
    "up.example.org/bio/sort*": "lab/sort:1",
}
MAP = {
    "registryMappings": [
        {"upstreamRegistryUrl": "up.example.org", "ecrRepositoryPrefix": "up", "ecrAccountId": "1"},
        {
            "upstreamRegistryUrl": "deep.example.org",
            "ecrRepositoryPrefix": "up/deep",
            "upstreamRepositoryPrefix": "team",
        },
    ],
    "imageMappings": [{"sourceImage": "old:1", "destinationImage": f"{ECR}/up/new:2"}],
}


@pytest.mark.parametrize(
    ("written", "used"),
    [
        ("tools:1", "lab/special:9"),
        ("tools:12", "lab/tools:12"),
        ("mytools:1", "mytools:1"),
        (f"{ECR}/own/a/b:1", "lab/a/b:1"),
        (f"{ECR}/up/bio/align@sha256:ab", "up.example.org/bio/align@sha256:ab"),
        (f"{ECR}/up/deep/x:1", "deep.example.org/team/x:1"),
        (f"{ECR}/upper/x:1", f"{ECR}/upper/x:1"),
        (f"{ECR}/up/bio/sort:5", "lab/sort:1"),
        ("old:1", "up.example.org/new:2"),
        ("{{tools:3}}", "lab/tools:3"),
        ("{{fold:latest}}", "fold:latest"),
        ("{{account}}/x:1", "me/x:1"),
    ],
)
def test_images(tmp_path, written, used):
    (path := tmp_path / "map.json").write_text(json.dumps(MAP), encoding="utf-8-sig")
    settings = Settings(images=TABLE, registry_map=path, placeholders={"account": "me"})
    assert ImageNames(settings).rewritten(written) == used


def test_a_map_of_another_form_is_refused(tmp_path):
    (path := tmp_path / "map.json").write_text('{"registrymappings": []}')
    with pytest.raises(UsageError, match="not a container registry map"):
        ImageNames(Settings(registry_map=path))


def test_the_longest_prefix_wins_and_ends_at_a_slash(tmp_path):
    folders = {"s3://b": tmp_path, "s3://b/ref/": "/ref", "s3://b-{{region}}/": "/regional"}
    uris = Uris(Settings(uris=folders | {"gs://": "/gs"}, placeholders={"region": "eu"}))
    assert uris.mapped("s3://b/ref/x/y") == "/ref/x/y"
    assert uris.mapped("s3://b/ref") == "/ref"
    assert uris.mapped("s3://b/refs") == f"{tmp_path}/refs"
    assert uris.mapped("s3://b-eu/x") == uris.mapped("s3://b-{{region}}/x") == "/regional/x"
    assert uris.mapped("gs://any/x") == "/gs/any/x"
    assert uris.mapped("s3://b2/x") is None
    assert not uris.handles("https://example.org/x")
    with pytest.raises(SourceError, match="leaves the folder"):
        uris.mapped("s3://b/ref/../../etc/passwd")
    with pytest.raises(SourceError, match=f"mapped to {tmp_path}/x, but no file is there"):
        uris.localize("s3://b/x", folder=False)
