import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskberth.profiles.findings import Place, errors_in
from taskberth.profiles.rules import FIELDS, Draft, Field, Rules, Unknown

HERE = Place("a.wdl", 1)


def gpu(name="nvidia-l4", **more):
    return {"acceleratorType": name, "acceleratorCount": 1, **more}


def read(*profiles, **options):
    drafts = [Draft(HERE, [Field(k, v, HERE) for k, v in fields.items()]) for fields in profiles]
    return Rules("t", **options).read_order(HERE, drafts, [])


@pytest.mark.parametrize(
    ("fields", "cpus", "gib", "wait_minutes"),
    [
        (gpu("nvidia-tesla-t4"), 4, 16, 20),
        (gpu("nvidia-tesla-a10g"), 4, 16, 20),
        (gpu("nvidia-l4"), 4, 16, 20),
        (gpu("nvidia-l40s"), 4, 32, 20),
        (gpu("nvidia-tesla-t4-a10g"), 4, 16, 30),
        (gpu("nvidia-l4-a10g"), 4, 16, 30),
        (gpu("nvidia-t4-a10g-l4"), 4, 16, 30),
        (gpu(cpu=2.1, memory="1.5 GB", omicsResourceWaitTimeoutInMin=45), 3, 2, 45),
        ({"cpu": 0}, 1, 1, None),
        ({"memory": "1 MiB"}, 1, 1, None),
    ],
)
def test_defaults_and_rounding(fields, cpus, gib, wait_minutes):
    reading = read(fields)
    (profile,) = reading.profiles
    assert (profile.cpus, profile.memory_mib) == (cpus, gib * 1024)
    assert profile.wait_seconds == (wait_minutes and wait_minutes * 60)
    assert not reading.findings


def test_nothing_carries_over_from_an_earlier_profile():
    cpu = read(gpu(cpu=16, memory="64 GiB"), {"cpu": 2}).profiles[1]
    assert (cpu.gpu_count, cpu.memory_mib) == (0, 1024)


@pytest.mark.parametrize(
    ("profiles", "rule"),
    [
        ([{"acceleratorCount": 1}], "6"),
        ([gpu("")], "7"),
        ([gpu("cpu")], "7"),
        ([gpu("NVIDIA-L4")], "7"),
        ([gpu(acceleratorCount=0)], "11"),
        ([gpu(acceleratorCount=True)], "11"),
        ([gpu(acceleratorCount=1.0)], "11"),
        ([gpu(omicsResourceWaitTimeoutInMin=-1)], "11"),
        ([{"cpu": float("nan")}], "11"),
        ([{"cpu": Unknown(str)}], "11"),
        ([{"memory": 16}], "11"),
        ([{"memory": "lots"}], "11"),
    ],
)
def test_errors(profiles, rule):
    reading = read(*profiles)
    assert [(found.severity, found.rule) for found in reading.findings] == [("error", rule)]
    assert reading.profiles is None


@pytest.mark.parametrize(
    ("profiles", "rule"),
    [
        ([gpu(omicsResourceWaitTimeoutInMin=19)], "8"),
        ([gpu("nvidia-l4-a10g", omicsResourceWaitTimeoutInMin=29)], "8"),
        ([{"cpu": 1, "omicsResourceWaitTimeoutInMin": 30}], "8"),
        ([gpu(), gpu(cpu=4, omicsResourceWaitTimeoutInMin=60)], "9"),
    ],
)
def test_warnings_leave_the_profiles_usable(profiles, rule):
    reading = read(*profiles)
    assert [(found.severity, found.rule) for found in reading.findings] == [("warning", rule)]
    assert len(reading.profiles) == len(profiles)


def test_unknown_values_are_no_finding_and_give_no_profiles():
    reading = read(gpu(Unknown(str)), {"cpu": Unknown(int)})
    assert (reading.profiles, reading.findings) == (None, [])


VALUES = st.one_of(
    st.integers(), st.floats(), st.text(), st.booleans(), st.sampled_from(["nvidia-l4", "2 GiB", 1])
)


@given(st.lists(st.dictionaries(st.sampled_from([*FIELDS, "other"]), VALUES), max_size=12))
def test_any_order_gives_either_errors_or_sound_profiles(profiles):
    reading = read(*profiles)
    assert (reading.profiles is None) == bool(errors_in(reading.findings))
    for profile in reading.profiles or ():
        assert profile.cpus >= 1
        assert profile.memory_mib >= 1024
        assert bool(profile.gpu_type) == (profile.gpu_count >= 1)
