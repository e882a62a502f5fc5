"""Through a real nginx, with and without TLS."""

import asyncio
import shutil
import socket
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
pytestmark = pytest.mark.skipif(not (NGINX and shutil.which("openssl")), reason="needs nginx and openssl")

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; client_max_body_size 8m;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:PLAIN; listen 127.0.0.1:SECURE ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location /buffered/ { proxy_pass UPSTREAM/; }
        location /streamed/ {
            proxy_pass UPSTREAM/; proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
        }
        location /chunked/ { proxy_pass UPSTREAM/; sub_filter_types *; sub_filter never-in-an-answer ""; }
    }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def nginx(server, tmp_path_factory, eventually):
    folder, plain, secure = tmp_path_factory.mktemp("nginx"), free_port(), free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 1"
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names], cwd=folder, check=True, capture_output=True)
    config = CONFIG.replace("PLAIN", str(plain)).replace("SECURE", str(secure)).replace("UPSTREAM", server.url)
    (folder / "nginx.conf").write_text(config)

    def listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", plain)) == 0

    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(listening)
            urls = {"http": f"http://127.0.0.1:{plain}", "https": f"https://127.0.0.1:{secure}"}
            yield SimpleNamespace(urls=urls, certificate=folder / "cert.pem")
        finally:
            process.terminate()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("location", ["buffered", "streamed", "chunked"])
def test_calls_pass_through(nginx, scheme, location, large):
    url, options = f"{nginx.urls[scheme]}/{location}", {"verify": nginx.certificate, "retries": 0}

    async def asynchronously():
        async with farop.AsyncClient(url, **options) as gpu:
            return await gpu.negative(large)

    assert_array_equal(asyncio.run(asynchronously()), -large)
    with farop.Client(url, **options) as gpu:
        assert_array_equal(gpu.negative(large), -large)
        assert_array_equal(gpu.put(large).numpy(), large)
        with pytest.raises(farop.Invalid, match="axis"):
            gpu.argmax(large, axis=3)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refusal_in_the_middle_of_an_upload_is_shown_and_not_a_reset(nginx, scheme, large):
    with farop.Client(f"{nginx.urls[scheme]}/buffered", verify=nginx.certificate, retries=0) as gpu:
        with pytest.raises(farop.TooLarge, match="Too Large"):
            gpu.negative(np.zeros(2**24, np.float32))
        assert_array_equal(gpu.negative(large), -large)


def test_an_untrusted_certificate_is_refused(nginx):
    with farop.Client(f"{nginx.urls['https']}/buffered") as gpu, pytest.raises(farop.ConnectionFailed, match="CERTIF"):
        gpu.device()
