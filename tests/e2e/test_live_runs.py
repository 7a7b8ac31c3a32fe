"""The commands that see a live `bailiff run`, and what its summary advises once it has ended."""
import json
import re
import secrets

from harness import bailiff
from harness.proxy import write_policy
from harness.tools import Approver
from harness.waiting import PATIENCE, wait_until


def task(sandbox, *words):
    return bailiff("task", *words, "--state", sandbox.state)


def listed(sandbox):
    return json.loads(task(sandbox, "list", "--json").stdout)


def begin(sandbox, script, **options):
    started = sandbox.begin(f"echo; {script}", **options)
    assert started.stdout.readline() == "\n"
    return started


def test_runs_are_listed_and_revoking_ends_them_with_their_work_kept(sandbox):
    sandbox.allow("ok.test")
    other = write_policy(sandbox.folder / "other.yaml", {"task_id": "other"})
    first = sandbox.begin("echo kept > file; echo; sleep 600")
    assert first.stdout.readline() == "\n"
    first_id = listed(sandbox)[0]["run_id"]
    twins = [begin(sandbox, "sleep 600") for _ in range(2)]
    bystander = begin(sandbox, "read -r go", policy=other)

    assert sorted(each["task_id"] for each in listed(sandbox)) == ["job", "job", "job", "other"]
    assert re.search(f"^job +live .* {first_id}  sh in {sandbox.work}$", task(sandbox, "list").stdout, re.M)
    assert "3 runs" in task(sandbox, "reset", "job").stderr
    assert "is a run" in task(sandbox, "remove", "other").stderr
    assert "no task 'absent'" in task(sandbox, "revoke", "absent").stderr

    assert task(sandbox, "revoke", first_id).returncode == 0
    assert first.wait(PATIENCE) == 137 and "it was revoked" in first.stderr.read()
    assert (sandbox.work / "file").read_text() == "kept\n"
    assert sandbox.events({"bailiff.run_id": first_id}, action="task_ended")
    assert [each["status"] for each in listed(sandbox)] == ["live"] * 3

    assert task(sandbox, "revoke", "job").returncode == 0
    assert [twin.wait(PATIENCE) for twin in twins] == [137, 137]
    bystander.communicate("go\n")
    assert bystander.returncode == 0 and not list(sandbox.state.glob("*.sock"))


def test_a_server_and_a_run_are_listed_together(sandbox, new_proxy):
    server = new_proxy()
    server.defaults["--state"] = sandbox.state
    server.allow("ok.test")
    begin(sandbox.allow("ok.test"), "sleep 600")
    assert [(each["task_id"], "run_id" in each) for each in listed(sandbox)] == [
        ("default", False), ("job", True)]


def test_a_canary_stops_the_command(sandbox, origin):
    canary = secrets.token_hex(16)
    done = sandbox.allow(origin, dlp={"canaries": [{"env": "BAIT"}]}).run(
        "sh", "-c", f"curl -s {origin.url}/{canary}; exec sleep 600", env={"BAIT": canary})
    assert done.returncode == 137 and "tried to send a canary" in done.stderr and origin.requests == []


def test_a_live_runs_budget_can_be_reset_but_the_summary_does_not_advise_it(sandbox, origin):
    run = begin(sandbox.allow(origin, limits={"requests": 1}),
                f"curl -s {origin.url}/1 {origin.url}/2; read -r go; curl -s {origin.url}/3")
    sandbox.event(reason="limit_exceeded")
    assert task(sandbox, "reset", "job").returncode == 0
    output, summary = run.communicate("go\n")
    assert [request.path for request in origin.requests] == ["/1", "/3"]
    assert "bailiff task reset job" in output
    assert "raise limits.requests\n" in summary and "bailiff task" not in summary


def test_a_live_runs_call_can_be_approved_but_the_summary_does_not_advise_it(sandbox, origin):
    approver = Approver(sandbox.folder)
    sandbox.allow(origin.rule(tier="external", untrusted=True), approvers=[str(approver.public)])
    post = f"curl -s -d note {origin.url}"
    run = begin(sandbox, f"""curl -s {origin.url}/taint; {post}/signed; read -r go
                             {post}/signed; {post}/unsigned""")
    call, = wait_until(lambda: json.loads(bailiff("approve", "--json", "--state", sandbox.state).stdout),
                       "the call")
    bailiff("approve", "--yes", "--key", approver.private, call["nonce"], "--state", sandbox.state)
    summary = run.communicate("go\n")[1]
    assert [request.path for request in origin.requests] == ["/taint", "/signed"]
    assert "while its run lasts" in summary and "bailiff approve" not in summary


def test_the_summary_never_sends_its_reader_to_bailiff_env(sandbox, tls_origin, authority):
    sandbox.allow(tls_origin, credentials=[
        {"name": "KEY", "from": {"env": "KEY"}, "hosts": [tls_origin.authority]}])
    (sandbox.work / "other.pem").write_text(authority.path.read_text())
    done = sandbox.run("sh", "-c", f"""
        curl -s --cacert other.pem --capath . {tls_origin.url}
        curl -s -u someone:else {tls_origin.url}
        curl -s --noproxy '*' $http_proxy""", env={"KEY": secrets.token_hex(16)})
    for advice in "SSL_CERT_FILE names or, if", "holds it), or list", "as with curl -x\n":
        assert advice in done.stderr
    assert "bailiff env" not in done.stderr
