"""`--image oci:REF` on the namespace back end, and the cache. tests/heavy runs the suite on the others."""
import base64
import contextlib
import json
import os
import secrets
import shutil
from pathlib import Path

import pytest

from harness import bailiff
from harness.container_suite import ContainerSuite, in_image
from harness.containers import Image, Registry, busybox, folder, link, program, with_libraries
from harness.http import Response

STRANGER = 61234
DPKG = Path("/usr/share/dpkg")


class TestNamespace(ContainerSuite):
    def test_root_can_do_what_installing_a_package_needs(self, sandbox):
        """Laid out as Debian's slim image is, which has apt but no certificates."""
        image = Image({**busybox(), **with_libraries("/usr/bin/apt-config"), "etc/apt/apt.conf.d": folder(),
                       "usr/local/share": folder(), "var/lib/dpkg/status": "",
                       **{f"usr/share/dpkg/{name}": (DPKG / name).read_bytes()
                          for name in ("cputable", "tupletable")}})
        done = in_image(sandbox, image, "--as-root").allow("ok.test").shell("""
            apt-config shell USER APT::Sandbox::User; busybox chown 0:101 /var/lib/dpkg/status
            grep -qxFf $SSL_CERT_FILE /usr/local/share/ca-certificates/bailiff.crt""")
        assert done.stdout == "USER='root'\n"


class TestWithoutRoot:
    @pytest.fixture
    def sandbox(self, sandbox):
        sandbox.become(STRANGER, sandbox.folder)
        return sandbox

    test_root = ContainerSuite.test_an_image_is_the_root_with_its_environment_and_home
    test_changes = ContainerSuite.test_root_changes_an_image_for_one_run_only


@pytest.fixture
def registry():
    with contextlib.closing(Registry("127.0.0.1")) as origin:
        yield origin


def saying(text, **options):
    return Image({**busybox(), "version": text}, **options)


def version(sandbox, image):
    done = sandbox.run("cat", "/version", flags=["--image", image])
    assert done.returncode == 0, done.stderr
    return done.stdout


def image_command(sandbox, *words):
    return bailiff("image", *words, env=sandbox.env)


def listed(sandbox):
    return {item["id"]: item["names"] for item in json.loads(image_command(sandbox, "list", "--json").stdout)}


def test_a_tag_is_pulled_once_with_progress_and_moves_only_on_request(sandbox, registry):
    first, second = saying("one", as_docker=True), saying("two", compression="zstd")
    name = first.publish(registry)
    tasks = [sandbox.begin("cat /version", flags=["--image", name]) for _ in range(3)]
    outputs, notices = zip(*(task.communicate() for task in tasks))
    assert outputs == ("one",) * 3 and "".join(notices).count("unpacking layer 1 of 1") == 1

    second.publish(registry)
    asked = len(registry.requests)
    assert sandbox.run("true", flags=["--image", name]).stderr == ""
    assert version(sandbox, name) == "one" and len(registry.requests) == asked
    assert image_command(sandbox, "pull", name).stdout == second.digest + "\n"
    assert version(sandbox, name) == "two" and version(sandbox, f"{name}@{first.digest}") == "one"
    assert listed(sandbox) == {first.digest: [], second.digest: [name]}


def test_a_private_index_gives_this_processors_image(sandbox, registry):
    name = saying("ours").publish(registry, beside=saying("theirs", architecture="s390x"))
    login = base64.b64encode(f"user:{secrets.token_hex(8)}".encode()).decode()
    refusal = Response(401, headers={"WWW-Authenticate": 'Basic realm="test"'})
    routes, registry.routes = registry.routes, {}
    registry.fallback = lambda request: (
        routes[request.path] if request.headers.get("Authorization") == f"Basic {login}" else refusal)
    assert sandbox.run("true", flags=["--image", name]).returncode == 125

    (sandbox.home / ".docker").mkdir()
    logins = {"auths": {registry.authority: {"auth": login}}}
    (sandbox.home / ".docker/config.json").write_text(json.dumps(logins))
    assert version(sandbox, name) == "ours"


def test_folders_and_archives_are_read_again_when_they_change_and_are_hidden(sandbox):
    image, place = saying("one"), sandbox.folder / "a: b"
    assert version(sandbox, image.layout(place, "v1") + ":v1") == "one"
    image.archive(sandbox.work / "app.tar")
    assert version(sandbox, "oci:app.tar") == "one" and list(listed(sandbox)) == [image.digest]
    saying("two").docker_archive(sandbox.work / "app.tar")
    assert version(sandbox, "oci:app.tar") == "two"
    assert sandbox.shell("ls", flags=["--image", "oci:./app.tar"]).stdout == ""


def test_a_folder_that_a_task_leaves_does_not_take_an_images_place(sandbox, registry):
    real = saying("real")
    name = real.publish(registry)
    pinned = name.rpartition(":")[0] + "@" + real.digest
    for reference in pinned, name:
        saying("planted").layout(sandbox.work / reference.removeprefix("oci:"))
        assert version(sandbox, reference) == "real"


def test_an_image_that_cannot_be_used_is_an_error_and_leaves_nothing(sandbox, registry):
    small = {"file": "x"}
    changed = Image(small)
    changed.blobs[next(digest for digest, data in changed.blobs.items() if data == changed.layers[0])] = \
        changed.layers[0].replace(b"x", b"y")
    missing = Image(small).publish(registry)
    (sandbox.work / "junk.tar").write_text("not an archive")
    guest = sandbox.folder / "guest"
    guest.mkdir()
    for part in "format", "vmlinux", "initramfs.cpio", "root.ext4":
        (guest / part).write_text("1")
    cases = {
        "python:3.12": "write --image oci:python:3.12",
        str(guest): "which namespace cannot boot",
        "oci:": "name an image",
        "oci:./absent": "No such file",
        "oci:.": "neither an archive nor",
        "oci:junk.tar": "skopeo: ",
        missing + "0": "not here",
        changed.publish(registry, "changed"): "igest",
        Image(small, architecture="s390x").publish(registry, "other"): "it is for linux/s390x",
        Image({}).publish(registry, "empty"): "holds no files",
    }
    for name, cause in cases.items():
        done = sandbox.run("touch", "ran", flags=["--image", name])
        assert done.returncode == 125 and cause in done.stderr.splitlines()[-1], done.stderr
    assert os.listdir(sandbox.work) == ["junk.tar"]
    assert [path.name for path in sandbox.home.glob(".cache/bailiff/containers/**/*")] == ["names"]


def test_a_link_in_a_loop_is_an_error(sandbox):
    done = in_image(sandbox, Image({**busybox(), "etc": link("etc")})).run("true")
    assert done.returncode == 125 and "/etc, which must not pass through a link" in done.stderr


def test_unpacking_has_no_privilege_and_can_write_nowhere_else(sandbox):
    tools = sandbox.folder / "tools"
    tools.mkdir()
    (tools / "umoci").write_text(f"#!/bin/sh\necho $(id -u) $(grep CapEff /proc/self/status) "
                                 f"$(grep -c : /proc/net/dev) $(touch {tools}/left 2>&1) >&2; exit 1\n")
    for path in sandbox.folder, tools, tools / "umoci":
        path.chmod(0o777)
    done = in_image(sandbox, Image({"file": program("x")})).run("true", env={"PATH": f"{tools}:/usr/bin"})
    user, _, capabilities, interfaces = done.stderr.rpartition("umoci: ")[2].split()[:4]
    assert int(user) > 0x70000000 and int(capabilities, 16) == 0 and interfaces == "1"
    assert "Read-only file system" in done.stderr and os.listdir(tools) == ["umoci"]


def test_prune_keeps_what_is_in_use_and_the_default_guest_image(sandbox, registry):
    used, idle, named = saying("used"), Image({"idle": ""}), Image({"named": ""})
    task = sandbox.begin("echo; read -r go; cat /version", flags=["--image", used.publish(registry, "used")])
    assert task.stdout.readline() == "\n"
    for name in idle.publish(registry, "idle"), named.publish(registry, "named"):
        image_command(sandbox, "pull", name)
    cache = sandbox.home / ".cache/bailiff"
    for place in "images/plain", "images/0123", "snapshots/qemu-0123":
        (cache / place).mkdir(parents=True)
    assert f"{named.digest[7:19]}  " in image_command(sandbox, "list").stdout

    assert image_command(sandbox, "prune", name, "oci:absent").returncode == 2 and len(listed(sandbox)) == 6
    assert image_command(sandbox, "prune", name).returncode == 0
    assert named.digest not in listed(sandbox) and len(listed(sandbox)) == 5
    assert "in use" in image_command(sandbox, "prune").stdout
    assert list(listed(sandbox)) == [used.digest, "plain"]
    assert task.communicate("go\n")[0] == "used"
    image_command(sandbox, "prune", "--all")
    assert listed(sandbox) == {} and os.listdir(cache / "containers/names") == []


def test_a_damaged_copy_says_what_mends_it(sandbox):
    image = saying("one")
    in_image(sandbox, image).shell("true")
    shutil.rmtree(sandbox.home / ".cache/bailiff/containers" / image.digest[7:] / "root")
    assert "run: bailiff image prune" in sandbox.run("true").stderr
    image_command(sandbox, "prune")
    assert sandbox.shell("cat /version").stdout == "one"
