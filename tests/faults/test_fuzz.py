"""The parsers that are ours take anything: they give a sound value, or their own kind of error."""

import json
import math
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from taskberth.cache import manifest
from taskberth.cache.files import Unusable
from taskberth.cache.key import differences
from taskberth.capacity.entry import Demand, Entry, Holding, Pool, Want
from taskberth.capacity.folder import LedgerFolder
from taskberth.capacity.placement import place
from taskberth.profiles.findings import Place, errors_in
from taskberth.profiles.rules import FIELDS, Draft, Field, Rules, Unknown
from taskberth.units import parse_bytes, parse_seconds, show_bytes, show_seconds
from tests.capacity.support import LIMITS, entry_line
from tests.faults.form import ROUNDS

fuzz = settings(max_examples=100 * ROUNDS**3)

_ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=8)  # lone surrogates too
_PIECES = st.sampled_from([*"0159..  \tdhmskKgGtTiIbB-+e,_²٣Kİ", "9" * 18, "GiB", "nan"])
_AMOUNTS = st.lists(_PIECES, max_size=6).map("".join)
_PATHS = st.lists(st.sampled_from(["", ".", "..", "w", "d", "l", "\0"]), max_size=4).map("/".join)
_EDGES = st.sampled_from([-1, 0, 1, 2**31, 2**48, 2**63, 10**400, 0.5, 1e308])
_JSON = st.recursive(
    st.none() | st.booleans() | _EDGES | st.floats() | _ANY_TEXT | _PATHS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_PATHS, inner, max_size=2),
    max_leaves=3,
)


@st.composite
def _changed(draw, value):
    """JSON with one part, at any depth, replaced or gone."""
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 9))):
        return draw(_JSON)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = draw(_changed(value[key]))
    if not draw(st.integers(0, 5)):
        del copy[key]
    return copy


@fuzz
@given(_AMOUNTS | _ANY_TEXT)
def test_sizes_and_durations(text):
    for parse, show in (parse_bytes, show_bytes), (parse_seconds, show_seconds):
        try:
            amount = parse(text)
        except ValueError as error:
            assert "write it like" in str(error)  # noqa: PT017
        else:
            assert 0 <= amount < math.inf
            assert show(amount)
            assert not re.search(r"\d\s+\d", text)  # two numbers, run together


_TYPES = st.lists(st.sampled_from(["nvidia-l4", "nvidia-l40s", " ", "any"]), max_size=3)
_VALUES = st.one_of(
    _JSON,
    _AMOUNTS,
    _TYPES.map(",".join),
    st.sampled_from([1, 2, "4", "2 GiB", Unknown(), Unknown(int, optional=True)]),
)
_HERE = Place("a.wdl", 1)
_USUAL = {"acceleratorType": "nvidia-l4", "acceleratorCount": 1, "cpu": 2, "memory": "8 GiB"}
# A sound request with a change or two, as one that is all noise never gets past the first rule.
_FIELDS = st.dictionaries(st.sampled_from(list(FIELDS)), _VALUES, max_size=2).map(
    lambda changes: [Field(name, value, _HERE) for name, value in (_USUAL | changes).items()]
)


@fuzz
@given(_FIELDS, st.none() | _VALUES, st.booleans(), st.booleans())
def test_requests(fields, gpu, in_an_order, healthomics):
    rules = Rules("t", healthomics=healthomics)
    if in_an_order:
        reading = rules.read_order(_HERE, [Draft(_HERE, fields)], [])
    else:
        reading = rules.read_plain(_HERE, fields, Field("gpu", gpu, _HERE))
    unknown = any(isinstance(value, Unknown) for value in (gpu, *(f.value for f in fields)))
    assert reading.profiles or errors_in(reading.findings) or unknown
    assert all(finding.problem and finding.remedy for finding in reading.findings)
    for profile in reading.profiles or ():
        assert (profile.cpus >= 1, profile.memory_mib >= 1024) == (True, True)
        assert bool(profile.gpu_type) == (profile.gpu_count >= 1)
        assert 0 <= (profile.wait_seconds or 0) < math.inf


_MANIFEST = {
    "version": 1,
    "files": [{"name": "w/d/f", "path": "", "digest": "0" * 64, "size": 1, "mode": 0o644}],
    "folders": {"w": 0o755, "w/d": 0o755},
    "links": {"w/l": "d/f"},
    "otherOutputs": {"out": {"file": "w/l"}},
    "key": "1" * 64,
    "keyParts": {"input x": '{"size": 1}', "image": "sha256:" + "2" * 64},
    "profile": {"resourceType": "cpu", "cpus": 1, "memoryMib": 1024, "limitsMemory": False},
    **dict.fromkeys(["task", "call", "run"], "t"),
    **dict.fromkeys(["created", "seconds"], 1.0),
}


def _decoded(document):
    body = json.dumps(document)[1:].encode()
    return manifest.decode(b'{"checksum":"%s",%s' % (blake3(body).hexdigest().encode(), body))


@fuzz
@given(_changed(_MANIFEST))
def test_manifests(document):
    whole = _decoded(_MANIFEST)
    with suppress(Unusable):
        entry = _decoded(document)
        assert bool(differences(entry.key_parts, whole.key_parts)) == (
            entry.key_parts != whole.key_parts
        )
        assert show_bytes(entry.size) + show_seconds(entry.seconds)


_STEPS = st.lists(st.sampled_from(["..", ".", "d", "l", "m", "w"]), min_size=1, max_size=4)
_LINKS = st.sampled_from(["l", "w/l", "w/m", "w/d/l", "w/d/m", "w/l/m"])


@fuzz
@given(links=st.dictionaries(_LINKS, _STEPS.map("/".join) | _PATHS, min_size=1, max_size=3))
def test_the_links_of_an_accepted_manifest_stay_inside(tmp_path_factory, links):
    """The kernel is the judge."""
    _decoded(_MANIFEST)
    with suppress(Unusable):
        _decoded(_MANIFEST | {"links": links})
        (top := tmp_path_factory.mktemp("links")).joinpath("w/d").mkdir(parents=True)
        for name, target in links.items():
            (top / name).parent.mkdir(exist_ok=True)
            (top / name).symlink_to(target)
        assert all(Path(os.path.realpath(top / name)).is_relative_to(top / "w") for name in links)


_WAITING = Demand("t", 1, 0.0, (Want("w", 1, 1, 1, (Pool(("a", "b"), 9, ("c",)),), 1, True),))
_HELD = Holding("t", 0.0, 1, 1, ("a",), 1)
_ENTRY = Entry(run="odd", name="n", limits=LIMITS, holdings=(_HELD,), demands=(_WAITING,))


@fuzz
@given(document=_changed(json.loads(msgspec.json.encode(_ENTRY))))
def test_ledger_entries(tmp_path_factory, document):
    folder = tmp_path_factory.getbasetemp() / f"ledger-{os.getpid()}"
    folder.mkdir(exist_ok=True)
    (folder / "odd.run").write_bytes(entry_line(json.dumps(document).encode()))
    [peer] = LedgerFolder(folder).scan()
    assert peer.damaged == (peer.entry is None)
    if peer.entry:
        own = Entry(run="own", name="", limits=LIMITS, demands=(_WAITING,))
        placement = place([peer.entry, own])
        assert placement.assignments or placement.shortages
