"""The cache with real containers."""

import os
from contextlib import suppress

import pytest
from docker.errors import APIError

from tests.rig.waiting import wait_until
from tests.wdl.cache_rig import Runner
from tests.wdl.running import IMAGE, outputs, start

SAY_EDITION = """
version 1.2
task say {
    input { String image  Directory? gate  String? after }
    command <<<
        : ~{after}; touch started; until [ -z "~{gate}" -o -e go ]; do sleep 0.1; done
        cat /edition
    >>>
    output { String edition = read_string(stdout()) }
    runtime { docker: image }
}
workflow w {
    input { String image  Directory? gate }
    call say { image, gate }
    call say as later { image, after = say.edition }
    output { Array[String] editions = [say.edition, later.edition] }
}
"""


@pytest.fixture
def point(docker):
    """`point(tag, edition)` gives the name of an image whose /edition says so."""
    repository, tags = f"lab/cache-{os.urandom(4).hex()}", set()

    def point(tag, edition):
        image = docker.import_image(f"lab/edition:{edition}", files={"/edition": edition})
        docker.client.api.tag(image, repository, tag)
        tags.add(name := f"{repository}:{tag}")
        return name

    yield point
    for name in tags:
        with suppress(APIError):
            docker.client.api.remove_image(name)


def test_an_image_is_keyed_by_its_digest_which_a_run_pins(lab, docker, point):
    lab.write("w.wdl", SAY_EDITION)
    lab.env["TASKBERTH_CACHE_BEHAVIOR"] = "always"
    image, gate = point("latest", "one"), lab.write("gate/file", "").parent
    run = start(lab, "w.wdl", f"image={image}", f"gate={gate}", "--dir", "first/.")
    wait_until((lab.work / "first/call-say/work/started").exists, 90)
    point("latest", "two")
    lab.write("first/call-say/work/go", "")
    assert outputs(run) == {"editions": ["one", "one"]}

    assert outputs(run := start(lab, "w.wdl", f"image={image}")) == {"editions": ["two", "two"]}
    one, two = (docker.client.images.get(f"lab/edition:{e}").id[:19] for e in ("one", "two"))
    assert f"image: {one}… → {two}…" in run.stderr
    assert f"image: {one}… → {two}…" in lab.run("taskberth", "cache", "why", "last", "say").stdout

    assert outputs(run := start(lab, "w.wdl", f"image={point('other', 'two')}"))
    assert "cache: 2 hits" in run.stderr


def test_a_copied_input_folder_is_keyed_by_what_its_links_lead_to(lab, docker):
    run, folder = Runner(lab), lab.write("in/file", "").parent
    (folder / "link").symlink_to(lab.work / "outside")
    source = f"""version 1.2
        task t {{
            input {{ Directory d }}
            command <<< mkdir out; cat ~{{d}}/link > out/copy >>>
            output {{ Directory out = "out" }}
            runtime {{ docker: "{IMAGE}" }}
        }}"""
    options = {
        "env": {"TASKBERTH_RUNTIME": "docker"},
        "cfg": {"file_io": {"copy_input_files": True}},
    }
    for text, outcome in (("old", "miss"), ("old", "hit"), ("new", "miss")):
        lab.write("outside", text)
        ran = run(source, {"d": str(folder)}, **options)
        assert (ran.only.outcome, ran.outputs) == (outcome, {"out": {"out": {"copy": text}}})


def test_an_image_s_own_user_can_read_what_was_restored_under_a_strict_umask(lab, docker):
    image = docker.import_image("lab/cache-user:1", "USER 4321:4321")
    lab.env["TASKBERTH_CACHE_BEHAVIOR"] = "always"
    lab.write(
        "w.wdl",
        f"""version 1.2
        task make {{
            command <<< mkdir d; echo 1 > d/f; echo 'echo 2' > tool; chmod +x tool >>>
            output {{ Directory d = "d"  File tool = "tool" }}
            runtime {{ docker: "{IMAGE}" }}
        }}
        task use {{
            input {{ Directory d  File tool  Int n }}
            command <<< cat ~{{d}}/f; ~{{tool}}; echo ~{{n}}; id -u >>>
            output {{ Array[String] said = read_lines(stdout()) }}
            runtime {{ docker: "{image}" }}
        }}
        workflow w {{
            call make
            call use {{ d = make.d, tool = make.tool }}
            output {{ Array[String] said = use.said }}
        }}""",
    )
    for n in "34":
        run = lab.start("sh", "-c", f"umask 077; exec taskberth run w.wdl use.n={n}")
        assert outputs(run) == {"said": ["1", "2", n, "4321"]}
    assert "make: from the cache" in run.stderr
