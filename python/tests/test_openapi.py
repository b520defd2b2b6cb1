import subprocess

from conftest import PROGRAMS

from skillcell import SkillRuntime


def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_document(served, tmp_path):
    url, token = served
    admin = token("admin")
    session = SkillRuntime.connect(url, admin).new_session()
    # Half of the ids are real, so that requests get past "not found".
    (tmp_path / "schemathesis.toml").write_text(
        f"dictionaries.ids.values = ['demo', '{session}']\n"
        "parameters.'path.id' = { dictionary = 'ids', probability = 0.5 }\n"
        # Nobody answers a request here.
        "parameters.'query.wait_seconds' = 0"
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [PROGRAMS / "st", "run", f"{url}/openapi.json", "--header", f"Authorization: Bearer {admin}"]
    found = subprocess.run(
        [*command, "--checks", checks, "--max-examples=30", "--seed=1"], capture_output=True, text=True
    )
    assert found.returncode == 0, found.stdout[-8000:]
