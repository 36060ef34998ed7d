"""What a task finds around it."""

from tests.runtimes.tasks import printed, start, task


def test_shared_memory_is_generous(lab, docker):
    lab.env["TASKBERTH_MAX_MEMORY"] = "16GiB"
    write = "dd if=/dev/zero of=/dev/shm/big bs=1M count=1024 && stat -c %s /dev/shm/big"
    assert printed(lab, task(write, 'memory: "8 GiB"')) == str(2**30)


def test_an_explicit_shm_size_is_used(lab, docker):
    lab.env["TASKBERTH_SHM_SIZE"] = "100MiB"
    assert printed(lab, task("df -m /dev/shm | awk 'END { print $2 }'")) == "100"


def test_the_images_user_and_home_are_kept(lab, docker):
    add_user = "echo ann:x:1234:1234::/home/ann:/bin/sh >>/etc/passwd"
    image = docker.derive_image(add_user, "USER ann")
    assert printed(lab, task("touch mine && echo $(id -un) $HOME", image=image)) == "ann /home/ann"


def test_the_root_is_writable_and_the_entrypoint_is_skipped(lab, docker):
    image = docker.import_image("lab/entry:1", 'ENTRYPOINT ["/bin/false"]')
    assert printed(lab, task("mkdir /opt && echo $HOME", image=image)) == "/root"


def test_awkward_paths(lab, runtime):
    data = lab.write("in put:a,b/da ta:1,2.txt", "found")
    source = task("cat '~{data}'", inputs="File data")
    assert printed(lab, source, f"data={data}", folder="r uns:x,y") == "found"


def test_an_image_with_no_shell_says_so(lab, docker):
    image = docker.derive_image("rm /bin/sh")
    assert start(lab, task("true", image=image)).finish(check=False).returncode != 0
    [stderr] = lab.work.glob("runs/2*/stderr.txt")
    assert "/bin/sh" in stderr.read_text()
