"""A sample of `tests.test_bad_inputs`, over HTTP. The refusal may come at upload, submission or in a step."""

import pytest

from models.catalog import load_kind
from tests.bad_inputs import spoiled
from tests.service.lab import refused


def sentence(lab, inputs, role, name, content):
    response = lab.http.post("/files", params={"name": name}, content=content)
    if response.is_success:
        body = {"kind": "editing", "inputs": inputs | {role: response.json()["id"]}}
        response = lab.http.post("/analyses", json=body)
    if response.is_success:
        return lab.analysis(response.json()["id"], wait=120)["error"]
    return refused(response, 422)


@pytest.mark.parametrize("role", load_kind("editing").roles[:2], ids=lambda role: role.name)
def test_a_bad_file_gets_a_sentence_that_names_it(lab, inputs, simulated, role):
    for fault, content in spoiled(role, simulated[role.name]).items():
        said = sentence(lab, inputs, role.name, f"{fault}.bad", content)
        assert f"{fault}.bad" in said and ("truncated" in said or not fault.startswith("cut"))
