"""A real S3 server, MinIO, on loopback."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.rig.missing import missing
from tests.rig.scratch import scratch_folder
from tests.rig.waiting import wait_until

_KEY, _SECRET = "lab-key", "lab-secret"


class S3Server:
    def __init__(self, endpoint):
        self.client = boto3.Session(_KEY, _SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1})
        )
        self.env = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_ENDPOINT_URL": endpoint,
            "no_proxy": "*",
        }

    def answers(self):
        with suppress(BotoCoreError, ClientError):
            return bool(self.client.list_buckets())

    def new_bucket(self, objects, public=False):
        self.client.create_bucket(Bucket=(bucket := f"b{os.urandom(4).hex()}"))
        for key, body in objects.items():
            self.put(bucket, key, body)
        if public:
            anyone_reads = {
                "Effect": "Allow",
                "Principal": "*",
                "Action": ["s3:GetObject", "s3:ListBucket"],
                "Resource": [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"],
            }
            policy = json.dumps({"Version": "2012-10-17", "Statement": [anyone_reads]})
            self.client.put_bucket_policy(Bucket=bucket, Policy=policy)
        return bucket

    def put(self, bucket, key, body):
        self.client.put_object(Bucket=bucket, Key=key, Body=body)


@contextmanager
def s3_server():
    if not shutil.which("minio"):
        missing("S3 is tested against MinIO, and there is no `minio` on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with scratch_folder("s3") as folder:
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "MINIO_ROOT_USER": _KEY,
            "MINIO_ROOT_PASSWORD": _SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_DRIVE_SYNC": "off",
        }
        command = ["minio", "server", "--quiet", "--address", address, folder / "data"]
        with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL) as process:
            try:
                server = S3Server(f"http://{address}")
                wait_until(server.answers)
                yield server
            finally:
                process.kill()
