"""The manual's commands against a real kube-apiserver, and then the pods that they describe."""
import json
import secrets
import shutil

import pytest
import yaml

from harness import ROOT, run, wait_until
from harness.authority import Authority, private_pem
from harness.cluster import install_kubernetes, running_cluster
from harness.manual import blocks
from harness.packages import pypi_routes

CHART = "packaging/helm/bailiff"


@pytest.fixture(scope="module")
def programs():
    return install_kubernetes()


@pytest.fixture
def cluster(programs, network, authority, tmp_path):
    shutil.copytree(ROOT / "packaging/helm", tmp_path / "packaging/helm")
    with running_cluster(programs, tmp_path, authority) as running:
        yield running


def test_a_job_proves_its_task_and_its_events_reach_the_collector(
        cluster, network, public_origin, new_origin, dns, authority, tmp_path):
    pypi, collector = public_origin("pypi.org"), new_origin("127.0.0.1", tls=True)
    pypi.routes = pypi_routes("requests")
    values = yaml.safe_load(blocks("fleet", "yaml")[0])
    values["export"].update(to=collector.url, caConfigMap="roots")
    values["proxy"] = {"configMaps": ["roots"], "secrets": ["api"], "extraArgs": [
        f"--dns={dns.address}", "--upstream-ca=/run/bailiff/configmaps/roots/ca.pem"]}
    key = secrets.token_hex(16)
    values["policies"]["review"]["credentials"] = [{
        "name": "API_KEY", "placeholder": "review-api-key", "hosts": ["pypi.org"],
        "from": {"file": "/run/bailiff/secrets/api/key"}}]
    values["log"] = {"rotateMiB": 0}
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    for commands in blocks("fleet", "sh")[1:3]:
        cluster.call("bash", "-ec", "SIEM_TOKEN=t\n" + commands, cwd=tmp_path)
    cluster.call("kubectl", "-n", "bailiff", "create", "configmap", "roots",
                 f"--from-file=ca.pem={authority.path}")
    cluster.call("kubectl", "-n", "bailiff", "create", "secret", "generic", "api",
                 f"--from-literal=key={key}")
    address = network.add_address(cluster.get("bailiff", "service/bailiff")["spec"]["clusterIP"])

    proxy = cluster.admit("bailiff", "statefulset/bailiff")
    proxy.start()
    wait_until(lambda: run("curl", "-sf", "http://127.0.0.1:9128/readyz").returncode == 0, "readiness")
    job = cluster.admit("agents", "job/review")
    assert "nodeName" not in job.spec and job.start().wait(120) == 0
    assert any(request.path.endswith(".whl") for request in pypi.requests)

    def answer(*words, asking=("http://pypi.org/",)):
        token = cluster.call("kubectl", "create", "token", *words).strip()
        return run("curl", "-s", "-x", f"http://pod:{token}@{address}:3128", *asking).stdout

    answer("-n", "agents", "reviewer", "--audience=bailiff", asking=[
        "--cacert", tmp_path / "tls.crt", "--oauth2-bearer", "review-api-key", "https://pypi.org/simple/"])
    assert pypi.requests[-1].headers["authorization"] == f"Bearer {key}"

    def exported(text):
        return any(text.encode() in request.body for request in collector.requests)

    wait_until((proxy.folder / "data/log/audit.log.1").exists, "the log to be rotated")
    assert "another audience" in answer("-n", "agents", "reviewer")
    assert "no task" in answer("-n", "bailiff", "bailiff", "--audience=bailiff")
    wait_until(lambda: exported(".whl") and exported("another audience"), "the events")
    assert collector.requests[0].headers["authorization"] == "Bearer t"

    # A new CA is taken with no signal from outside.
    old = (proxy.folder / "data/state/ca.pem").read_text()
    new = Authority(tmp_path)
    (proxy.folder / "ca/tls.key").write_bytes(private_pem(new.key))
    shutil.copyfile(new.path, proxy.folder / "ca/tls.crt")
    wait_until(lambda: (proxy.folder / "data/state/ca.pem").read_text() != old, "the new CA")

    cluster.call("helm", "upgrade", "-n", "bailiff", "bailiff", CHART, "--set=perNode=true", cwd=tmp_path)
    volumes = cluster.get("bailiff", "daemonset/bailiff")["spec"]["template"]["spec"]["volumes"]
    assert {"path": "/var/lib/bailiff", "type": "DirectoryOrCreate"} in [v.get("hostPath") for v in volumes]
    cluster.call("helm", "uninstall", "-n", "bailiff", "bailiff")
    assert cluster.get("agents", "networkpolicy/only-bailiff")


@pytest.mark.parametrize("values, named", [
    ({"exports": {"to": "https://siem.test"}}, "exports"), ({"proxy": {"worker": 3}}, "worker"),
    ({"image": {"tag": 1.20}}, "tag")])
def test_the_chart_refuses_a_value_that_it_would_ignore_or_change(programs, tmp_path, values, named):
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    done = run(programs["helm"], "template", ROOT / CHART, "-f", tmp_path / "values.yaml")
    assert done.returncode == 1 and named in done.stderr


def test_the_chart_takes_a_build_number_as_a_tag_and_no_baseline(programs, tmp_path):
    (tmp_path / "values.yaml").write_text("{image: {tag: 20270102}, baseline: null}")
    made = run(programs["helm"], "template", ROOT / CHART, "-f", tmp_path / "values.yaml", check=True).stdout
    assert 'image: "bailiff:20270102"' in made and 'baseline.yaml: "{}"' in made
