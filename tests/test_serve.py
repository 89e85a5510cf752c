import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
from jinja2 import Template

import trihe_script
from conftest import COMMAND, NOWHERE
from vlm_orchestrator.core.errors import IncompleteError, UsageError
from vlm_orchestrator.core.options import Options
from vlm_orchestrator.endpoints.config import CONFIG_FILE, judge_config
from vlm_orchestrator.serving import commands
from vlm_orchestrator.serving.presets import PRESETS, extra_body_for, judge_urls, local_urls, preset_for
from vlm_orchestrator.serving.process import serving

# Stands in for both servers. Its worker ignores SIGTERM and holds the port, so a free port shows that both are gone.
STAND_IN = """
import http.server, json, os, signal, sys, time

def main():
    flags = dict(zip(sys.argv[3::2], sys.argv[4::2]))

    class Handler(http.server.BaseHTTPRequestHandler):
        statuses = iter([503])

        def do_GET(self):
            self.send_response(next(self.statuses, 200))
            self.end_headers()
            self.wfile.write(json.dumps({"model": sys.argv[2], "flags": flags, "env": dict(os.environ),
                                         "pid": os.getpid(), "prefix": sys.prefix}).encode())

    server = http.server.HTTPServer((flags["--host"], int(flags["--port"])), Handler)
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(300)
        os._exit(0)
    print("the server's own log", flush=True)
    if "--fail" in flags:
        sys.exit("out of memory")
    server.serve_forever()

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def ports(monkeypatch, tmp_path, isolated):
    """Free default ports, the stand-in as `transformers`, and a proxy that must not be used."""
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in PRESETS]
    programs = tmp_path / "stand-ins"
    (programs / "transformers/cli").mkdir(parents=True)
    (programs / "transformers/__init__.py").touch()
    (programs / "transformers/cli/transformers.py").write_text(STAND_IN)
    for module in commands.TRANSFORMERS_MODULES:
        (programs / f"{module}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(programs), prepend=os.pathsep)
    monkeypatch.syspath_prepend(programs)
    monkeypatch.setenv("ORCHESTRATOR_PORTS", ",".join(map(str, ports)))
    monkeypatch.setenv("http_proxy", NOWHERE)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return ports


@pytest.fixture
def start():
    """Start `serve` and read its output up to a line that holds `until`."""
    with ExitStack() as stack:

        def run(*args, until="orchestrator run"):
            process = stack.enter_context(
                subprocess.Popen([COMMAND, "serve", *args], stderr=subprocess.PIPE, text=True, start_new_session=True)
            )
            stack.callback(process.terminate)
            said = ""
            while until not in said:
                line = process.stderr.readline()
                assert line, said
                said += line
            return process, said

        yield run


def url_of(port):
    return f"http://127.0.0.1:{port}/v1"


def started_with(url):
    return httpx2.get(url, trust_env=False, verify=False).raise_for_status().json()


def wait_until_free(port):
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)
    pytest.fail(f"something still listens on port {port}")


def nvidia_smi(monkeypatch, script):
    Path("nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


def wheel(name, version, extra=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", STAND_IN)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{extra}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")


def test_vllm_is_installed_over_a_broken_install_and_gets_the_users_flags(start, cli, monkeypatch):
    nvidia_smi(monkeypatch, "echo GPU 0: Stand-in")
    wheel("vllm", PRESETS["llava"].vllm)
    wheel("ray", "1", "Provides-Extra: default\n")
    folder = Path(f"cache/environments/vllm-{PRESETS['llava'].vllm}").absolute()
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python").write_text("half written")

    flags = ["--max-model-len", "2048", "-dp", "4", "--data-parallel-backend", "ray"]
    _, said = start("llava", "--model", "llava-hf/llava-1.5-13b-hf", "--port=0", *flags)
    name, url = local_urls()[0]
    assert name == "llava"
    assert f"Ready: llava-hf/llava-1.5-13b-hf at {url}" in said
    server = started_with(url)
    assert (server["model"], server["prefix"]) == ("llava-hf/llava-1.5-13b-hf", str(folder))
    assert server["flags"].items() >= {("--host", "127.0.0.1"), *zip(flags[::2], flags[1::2], strict=True)}
    assert json.loads(server["flags"]["--limit-mm-per-prompt"]) == {"image": 4}
    assert server["env"]["VLLM_NO_USAGE_STATS"] == "1"
    assert (folder / "bin/ray").exists()

    again = cli("serve", "llava", "--install-only")
    assert (again.stdout, again.stderr) == (f"{folder}/bin\n", "")


def test_a_failed_install_is_not_taken_for_a_finished_one():
    folder = Path(f"cache/environments/vllm-{PRESETS['mantis'].vllm}")
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python").symlink_to("/usr/bin/false")
    (folder / "installed.txt").write_text(" ".join([f"vllm=={PRESETS['mantis'].vllm}", *PRESETS["mantis"].pins]))
    assert commands.install("mantis") == folder.absolute() / "bin/python"
    with pytest.raises(UsageError, match="Could not install vllm"):
        commands.install("mantis", ["--distributed-executor-backend=ray"])
    assert not (folder / "installed.txt").exists()


@pytest.mark.parametrize(
    ("name", "script", "env"),
    [("llava", "echo No devices were found; exit 6", {}), ("mantis", "echo GPU 0", {"CUDA_VISIBLE_DEVICES": ""})],
)
def test_without_a_gpu_nothing_is_downloaded(cli, monkeypatch, name, script, env):
    nvidia_smi(monkeypatch, script)
    assert "make serve-small" in cli("serve", name, status=2, env=env).stderr
    assert [path.name for path in Path("cache").iterdir()] == ["blanks"]  # which every test starts with


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_the_server_and_its_children_end_with_the_command(start, ports, stop, status):
    defaults = list(zip(["llava", "mantis", "small"], map(url_of, ports[:3]), strict=True))
    process, _ = start("small", "--port", "0")
    (name, url), *rest = local_urls()
    assert (name, rest) == ("small", defaults)
    os.killpg(process.pid, stop)
    assert process.wait() == status
    assert "Traceback" not in process.stderr.read()
    wait_until_free(httpx2.URL(url).port)
    assert local_urls() == defaults


def test_a_server_on_another_presets_port_keeps_its_name_and_its_death_is_reported(start, ports):
    process, _ = start("small", "--port", str(ports[0]))
    assert local_urls() == list(zip(["small", "mantis", "small"], map(url_of, ports[:3]), strict=True))
    os.kill(started_with(url_of(ports[0]))["pid"], signal.SIGKILL)
    assert process.wait() == 1
    assert "stopped with status 137" in process.stderr.read()
    wait_until_free(ports[0])


@pytest.fixture
def vllm(monkeypatch):
    """The stand-in as an installed vLLM, on a machine with a GPU."""
    nvidia_smi(monkeypatch, "echo GPU 0: Stand-in")
    folder = Path(f"cache/environments/vllm-{PRESETS['judge'].vllm}")
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python").touch()
    (folder / "installed.txt").write_text(f"vllm=={PRESETS['judge'].vllm}")
    (program := folder / "bin/vllm").write_text(f"#!{sys.executable}{STAND_IN}")
    program.chmod(0o755)
    return program


def test_the_judge_has_the_fourth_port_and_is_no_model_under_test(start, vllm, ports):
    models = local_urls()
    start("judge")
    assert judge_urls() == [("judge", url_of(ports[3]))]
    assert local_urls() == models
    server = started_with(url_of(ports[3]))
    assert json.loads(server["flags"]["--default-chat-template-kwargs"]) == {"enable_thinking": False}
    assert preset_for(server["model"]) is None


def test_with_three_ports_a_judge_is_looked_for_only_where_it_was_started(start, vllm, ports, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_PORTS", ",".join(map(str, ports[:3])))
    models = local_urls()
    assert judge_urls() == []
    _, said = start("judge")
    ((_, url),) = judge_urls()
    assert f"at {url}" in said
    assert local_urls() == models


def test_a_judge_and_a_model_on_each_others_ports_are_told_apart(start, vllm, ports):
    start("small", "--port", str(ports[3]))
    assert judge_urls() == []
    start("judge", "--host", "localhost", "--port", str(ports[0]))
    assert judge_urls() == [("judge", f"http://localhost:{ports[0]}/v1")]
    assert local_urls() == [("small", url_of(ports[3])), ("mantis", url_of(ports[1])), ("small", url_of(ports[2]))]


def test_a_judge_keeps_a_models_port_from_the_start(start, vllm, ports):
    vllm.write_text("#!/bin/sh\nexec sleep 300")
    start("judge", "--port", str(ports[0]), until="Starting")
    assert [name for name, _ in local_urls()] == ["mantis", "small"]


def test_the_commands_that_a_ready_judge_suggests_use_it(start, vllm, ports, servers, cli, sql, monkeypatch):
    _, said = start("judge")
    judge_again = shlex.split(re.search("orchestrator (judge .*)", said)[1])
    run = shlex.split(re.search("orchestrator (run .*)", said)[1])
    model, judge = servers(trihe_script.respond), servers(trihe_script.respond, models=["a-judge"])
    env = {"ORCHESTRATOR_PORTS": f"{model.port},7,9,{judge.port}", "ORCHESTRATOR_CACHE": "other", "http_proxy": ""}
    data = trihe_script.write_data(Path("data"), n_images=2)
    cli("run", "--bench", "trihe", "--data", data, "--judge", "none", env=env)
    cli(*judge_again, env=env)
    cli("resume", "last", env=env)
    cli(*run, "--data", data, "--seed", "1", env=env)
    assert sql("SELECT model, judge_model FROM trihe_scores") == [{"model": "fake", "judge_model": "a-judge"}] * 2


def test_an_endpoint_that_the_user_named_judge_is_not_the_preset():
    CONFIG_FILE.write_text('[endpoints.judge]\nmodel = "gpt-6-luna"')
    config = judge_config("judge", Options("trihe"), [])
    assert (config.model, config.base_url, config.preset) == ("gpt-6-luna", f"{NOWHERE}/v1", None)


def test_without_a_gpu_the_judge_points_to_the_built_in_one(cli):
    assert "built-in judge" in cli("serve", "judge", status=2, env={"CUDA_VISIBLE_DEVICES": ""}).stderr


def test_someone_elses_server_is_never_reported_as_ready(cli, ports):
    with socket.create_server(("127.0.0.1", ports[2])):
        assert f"Port {ports[2]} is taken" in cli("serve", "small", status=2).stderr


def test_a_server_that_is_still_loading_keeps_its_port(start, ports):
    Path("stand-ins/transformers/cli/transformers.py").write_text("import time; time.sleep(300)")
    start("small", until="Starting")
    with pytest.raises(UsageError, match="is taken"), serving("small"):
        pass


def test_a_background_server_is_quiet_unlisted_and_stops_on_an_error(capfd):
    with pytest.raises(KeyError), serving("small", port=0) as url:
        assert started_with(url)["model"] == PRESETS["small"].model
        assert url not in dict(map(reversed, local_urls()))
        raise KeyError
    wait_until_free(httpx2.URL(url).port)
    assert "own log" not in "".join(capfd.readouterr())


def test_a_failed_start_shows_the_end_of_the_log(ports):
    with pytest.raises(IncompleteError, match=r"(?s)status 1.*out of memory"), serving("small", extra=["--fail", "1"]):
        pass
    wait_until_free(ports[2])


@pytest.mark.parametrize("text", ["8000", "1,2,x", "1,2,70000", "1,2,3,1", "1,2,3,4,5"])
def test_wrong_default_ports_are_refused(monkeypatch, text):
    monkeypatch.setenv("ORCHESTRATOR_PORTS", text)
    with pytest.raises(UsageError, match="three ports"):
        local_urls()


def test_request_fields_follow_the_weights_family():
    assert extra_body_for("llava-hf/llava-1.5-13b-hf") == {"add_special_tokens": True}
    assert extra_body_for("/weights/Mantis-8B-siglip-llama3") == {"stop_token_ids": [128009]}
    assert extra_body_for("llava-hf/llava-onevision-qwen2-7b-ov-hf") == {}


def test_the_mantis_template_keeps_each_image_in_place():
    template = Template(Path(PRESETS["mantis"].flags["--chat-template"]).read_text())
    parts = [{"type": "text", "text": "A:"}, {"type": "image"}, {"type": "text", "text": " B: "}, {"type": "image"}]
    messages = [{"role": "system", "content": "Look."}, {"role": "user", "content": parts}]
    assert template.render(messages=messages, bos_token="<s>", add_generation_prompt=True) == (
        "<s><|start_header_id|>system<|end_header_id|>\n\nLook.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nA: <image> B: <image><|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n"
    )
