"""schemathesis against a server of our own on PostgreSQL: no 5xx, and no answer outside the schema.

Run it under `.ci/with-services`, with `schemathesis` on the PATH. Arguments are passed on to it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from models.simulate.editing import example
from tests.service.lab import Lab, lab_settings

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
HOOKS = """import schemathesis
schemathesis.serializer.alias("application/offset+octet-stream", "application/octet-stream")
"""


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        lab_settings() as settings,
        Lab(Path(folder), settings) as lab,
    ):
        lab.serve(EPIPORE_MAX_WRITES_PER_S="100000")
        inputs = {role: lab.upload(path) for role, path in example(Path(folder)).inputs.items()}
        analysis = lab.result(lab.submit("editing", inputs))
        # Real ids, so that requests get past the first 404. Random ones come from the stateful phase.
        known = {"analyses": analysis["id"], "files": inputs["reference"]}
        Path(folder, "hooks.py").write_text(HOOKS)
        config = 'hooks = "hooks"\nheaders = { Tus-Resumable = "1.0.0" }\n'
        config += '[parameters]\n"path.project" = "admin"\n"path.table" = "sites"\n'
        for resource, id in known.items():
            config += f'[[operations]]\ninclude-path-regex = "/{resource}/"\ninclude-method = "GET"\n'
            config += f'parameters = {{ "path.id" = "{id}" }}\n'
        Path(folder, "schemathesis.toml").write_text(config)
        command = [
            "schemathesis",
            "run",
            f"{lab.url}/openapi.json",
            "--header",
            f"Authorization: Bearer {lab.token}",
        ]
        command += ["--checks", CHECKS, "--max-examples", "30", "--seed", "0", "--request-timeout", "120"]
        # It would revoke its own token.
        command += ["--exclude-name", "DELETE /api/v1/tokens/{id}"]
        if subprocess.run([*command, *sys.argv[1:]], cwd=folder).returncode:
            errors = [line for line in lab.log.read_text().splitlines() if '"level": "error"' in line]
            raise SystemExit("\n".join(line[-700:] for line in errors[-10:]) or "schemathesis found faults")


if __name__ == "__main__":
    main()
