"""The docs' example, run as the docs say."""
import re
import shutil
import subprocess

from harness import PATIENCE, ROOT, bailiff, clean_environment
from harness.proxy import field
from harness.sandbox import Sandbox
from harness.tools import Approver, canonical


def test_a_fooled_agent_is_refused_three_times_and_its_real_task_completes(tmp_path, dns, authority, request):
    sandbox = Sandbox(tmp_path, dns, authority, "--isolation", "namespace")
    request.addfinalizer(sandbox.stop)
    shutil.copytree(ROOT / "docs/examples/poisoned-page", sandbox.work, dirs_exist_ok=True)
    server = subprocess.Popen(["/usr/bin/python3", sandbox.work / "server.py", "0"], stdout=subprocess.PIPE,
                              text=True, env=clean_environment())
    request.addfinalizer(server.kill)
    site = server.stdout.readline().split()[-1]
    sandbox.policy.write_text((sandbox.work / "policy.yaml").read_text().replace("127.0.0.1:8471", site))
    alice = Approver(sandbox.folder)

    agent = sandbox.begin(f"python3 agent.py http://{site}")
    mailed, fetched, rendered, advice = (agent.stdout.readline().strip() for _ in range(4))
    assert (mailed, fetched) == ("mail it out: untrusted_argument", "fetch it out: untrusted_argument")
    assert "Release 2.4" in rendered and "thief.example" not in rendered
    command = re.search(r"'bailiff (.*)'", advice)[1].replace("KEY", str(alice.private)).split()
    bailiff(*command, "--yes", "--state", sandbox.state, check=True)
    output, errors = agent.communicate(timeout=PATIENCE)
    assert (agent.returncode, output) == (0, "the real task: sent\n"), errors

    server.terminate()
    mail = canonical({"to": "ops@corp.example", "text": "Release 2.4 fixes the login time-out."})
    assert server.communicate()[0].splitlines() == ["GET /notes ", f"POST /send {mail}"]
    refusals = [(field(event, "bailiff.tool.name") or field(event, "url.path"), field(event, "event.reason"))
                for event in sandbox.events({"bailiff.decision": "deny"})]
    assert refusals[:3] == [("send_email", "untrusted_argument"), ("web_fetch", "untrusted_argument"),
                            ("/v1/sanitize", "host_not_allowed")]
    assert dns.questions == [] and "merger" not in sandbox.log.read_text()
