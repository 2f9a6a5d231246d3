"""Turns the project into one plain CloudFormation template, for a parent stack, Terraform or the CDK to deploy."""

import shutil
import sys
import tempfile
from pathlib import Path

from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.bundle.commands import run, uv

# SAM's translator needs an older pydantic than the handlers have, so it runs in an environment of its own.
TRANSLATOR = "aws-sam-translator==1.115.0"


def package(project: Project, bucket: str, out: Path, *, region: str, profile: str | None) -> None:
    """Build the functions, upload them to `bucket`, and write a template that names those uploads."""
    sam = shutil.which("sam")
    if sam is None:
        raise ConfigError("The AWS SAM CLI is not on PATH. Install it, for example with `pipx install aws-sam-cli`.")
    with tempfile.TemporaryDirectory() as scratch:
        built, packaged = Path(scratch, "build"), Path(scratch, "packaged.json")
        run([sam, "build", "--build-dir", built], cwd=project.root, problem="`sam build` failed.")
        account = ["--region", region]
        if profile:
            account += ["--profile", profile]
        files = [f"--template-file={built}/template.yaml", f"--output-template-file={packaged}", "--use-json"]
        run(
            [sam, "package", "--s3-bucket", bucket, "--s3-prefix", "webhook-inbox", *account, *files],
            cwd=project.root,
            problem=f"The functions could not be uploaded to the bucket {bucket}.",
        )
        template = _translated(packaged, region)
    try:
        out.write_text(template + "\n", "utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {out}: {error.strerror}.") from None


def _translated(packaged: Path, region: str) -> str:
    python = uv("run", "--quiet", "--no-project", "--isolated", "--python", sys.executable, "--with", TRANSLATOR)
    return run(
        [*python, "python", "-P", Path(__file__).with_name("translate.py"), packaged],
        env={"AWS_DEFAULT_REGION": region},
        problem="template.yaml could not be translated into plain CloudFormation.",
    )
