"""What a task finds around it."""

import json

from tests.rig.images import TINY
from tests.runtimes.runtimes import IN_CONTAINERS, ROOTFUL, on
from tests.runtimes.tasks import failure, printed, start, task


def test_variables_arguments_streams_and_the_exit_code(lab, runtime):
    lab.env |= {"STRAY": "1", "APPTAINERENV_STRAY": "1"}
    odd = """$(echo no) `no` 'a' "b", c=d\\\nnext ü"""
    script = 'printf "%s|" "$ODD" "${EMPTY-unset}" "$TASKBERTH_TASK_CPUS" "$STRAY" "$1" "$(cat)"'
    options = ["--image", TINY, "-e", f"ODD={odd}", "-e", "EMPTY="]
    command = ["sh", "-c", f"{script}; echo said >&2; exit 42", "sh", odd]
    result = lab.run("taskberth", "exec", *options, "--", *command, input="typed", check=False)
    stray = "1" * (runtime.name == "host")
    assert result.stdout == f"{odd}||1|{stray}|{odd}|typed|"
    assert result.stderr.endswith("said\n")
    assert result.returncode == 42


def test_exit_codes_are_as_a_shell_gives_them(lab, runtime):
    def code(*command):
        return lab.run("taskberth", "exec", "--image", TINY, *command, check=False).returncode

    assert code("sh", "-c", "kill -USR1 $$") == 138
    assert code("no-such-program") == (255 if runtime.kind == "apptainer" else 127)


@on(*IN_CONTAINERS)
def test_only_inputs_are_seen_and_they_cannot_be_changed(lab, runtime):
    data, other = lab.write("data", "input"), lab.write("other", "")
    data.chmod(0o666)
    lab.env["APPTAINER_BIND"] = str(lab.work)
    command = f"echo more >> '~{{data}}'; ls {other} {lab.home()}; cat '~{{data}}'"
    assert printed(lab, task(command, inputs="File data"), f"data={data}") == "input"


@on(*IN_CONTAINERS)
def test_there_is_room_in_shared_memory_and_tmp(lab, runtime):
    write = "for f in /dev/shm/big /tmp/big; do head -c 100000000 /dev/zero > $f; done"
    sizes = printed(lab, task(f"{write}; stat -c %s /dev/shm/big /tmp/big", 'memory: "1 GiB"'))
    assert sizes.split() == ["100000000"] * 2
    assert not list(lab.work.rglob("big"))


@on(*ROOTFUL)
def test_an_explicit_shm_size_is_used(lab, runtime):
    lab.env["TASKBERTH_SHM_SIZE"] = "100MiB"
    assert printed(lab, task("df -m /dev/shm | awk 'END { print $2 }'")) == "100"


@on(*ROOTFUL)
def test_the_images_user_and_home_are_kept(lab, runtime):
    add_user = "echo ann:x:1234:1234::/home/ann:/bin/sh >>/etc/passwd"
    image = runtime.add(runtime.maker.derive_image(add_user, "USER ann"))
    assert printed(lab, task("touch mine && echo $(id -un) $HOME", image=image)) == "ann /home/ann"


@on(*ROOTFUL, "apptainer")
def test_the_root_is_writable_and_the_entrypoint_is_skipped(lab, runtime):
    changes = 'ENTRYPOINT ["/bin/false"]', "ENV TOOLS=/opt"
    image = runtime.add(runtime.maker.import_image("lab/entry:2", *changes))
    home = "/tmp" if runtime.kind == "apptainer" else "/root"
    assert printed(lab, task("mkdir $TOOLS && touch ~/new && echo $HOME", image=image)) == home


def test_awkward_paths(lab, runtime):
    data = lab.write("""in put:a,b/da ta:1,"2"=ü.txt""", "found")
    source = task("cat '~{data}'", inputs="File data")
    assert printed(lab, source, f"data={data}", folder="r uns:x,y") == "found"


@on("host", "docker", "podman", "apptainer")
def test_thousands_of_inputs(lab, runtime):
    files = [str(lab.write(f"shards/{n % 10}/part-{n:030}", f"{n}\n")) for n in range(2000)]
    lab.write("inputs.json", json.dumps({"files": files}))
    add_up = "xargs cat < ~{write_lines(files)} | awk '{ sum += $1 } END { print sum }'"
    source = task(add_up, inputs="Array[File] files")
    assert printed(lab, source, "-i", "inputs.json") == str(sum(range(2000)))


@on("apptainer")
def test_more_inputs_than_apptainer_can_mount(lab, runtime):
    files = [str(lab.write(f"{n:0250}", "")) for n in range(1000)]
    lab.write("inputs.json", json.dumps({"files": files}))
    run = start(lab, task("true", inputs="Array[File] files"), "-i", "inputs.json")
    assert "Pass the folder that holds them" in failure(run)


@on(*ROOTFUL)
def test_an_image_with_no_shell_says_so(lab, runtime):
    image = runtime.add(runtime.maker.derive_image("rm /bin/sh"))
    assert start(lab, task("true", image=image)).finish(check=False).returncode != 0
    [stderr] = lab.work.glob("runs/2*/stderr.txt")
    assert "No such file" in stderr.read_text()
