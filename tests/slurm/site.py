"""A lab's use of the tests' cluster."""

from tests.rig.waiting import wait_until

WHERE = "echo $SLURMD_NODENAME $AWS_HEALTHOMICS_RESOURCE_TYPE"


class Site:
    def __init__(self, cluster, lab):
        self.cluster, self.lab = cluster, lab
        self._log = cluster.serve(lab)
        lab.env |= {"TASKBERTH_SCHEDULER": "slurm", "TMPDIR": str(cluster.login_only)}

    def configure(self, text):
        self.lab.env["TASKBERTH_CONFIG"] = str(self.lab.write("site.toml", text))

    def in_each_agent(self, code):
        """Have the jobs' Python, and no other, run this line as it starts."""
        hook = f"import os\nif 'SLURM_JOB_ID' in os.environ: {code}"
        self.lab.env["PYTHONPATH"] = str(self.lab.write("hook/sitecustomize.py", hook).parent)

    def start(self, script, *flags, **options):
        return self.lab.start("taskberth", "exec", *flags, "--", "sh", "-c", script, **options)

    def exec(self, script, *flags, check=True, **options):
        __tracebackhide__ = True
        return self.start(script, *flags, **options).finish(check=check)

    def asked(self, command):
        """Each use that the lab has made of one of Slurm's commands."""
        return [line for line in self._log.read_text().splitlines() if line.startswith(command)]

    def jobs(self, states="pending,running"):
        """The ids of taskberth's."""
        rows = (line.split() for line in self.cluster.jobs(states, "%i %j"))
        return [job for job, name in rows if name.startswith("taskberth-")]

    def wait_until_clean(self):
        folder = self.lab.state_dir() / "slurm"
        wait_until(lambda: not (self.jobs("pending,running,completing") or [*folder.iterdir()]))

    def occupy(self, gpu_type):
        nodes = {"l40s": {"n2": 1}, "l4": {"n1": 2, "n2": 1}}[gpu_type]
        return [
            self.cluster.occupy(f"--nodelist={node}", f"--gres=gpu:{gpu_type}:{count}")
            for node, count in nodes.items()
        ]
