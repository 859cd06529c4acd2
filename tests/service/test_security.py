import socket
import ssl

import grpc
import pytest
import trustme

import latentd
from support import Server, correlated, eventually, http, run

TOKEN = "correct-horse"
ROWS = correlated(1)


def test_every_inference_path_needs_a_token_and_no_probe_does(models, tmp_path):
    (tmp_path / "tokens").write_bytes(f"\ufeff# for the dashboard\r\nother\r\n {TOKEN} \r\n".encode())
    with Server(
        models / "array", "--reload-interval=0.05", env={"LATENTD_TOKEN_FILE": str(tmp_path / "tokens")}
    ) as server:
        channel = grpc.insecure_channel(server.address)
        ours, theirs = "/latentd.v1.LatentService/", "/inference.GRPCInferenceService/"
        methods = [
            "Score",
            "Encode",
            "Decode",
            "Reconstruct",
            "Interpolate",
            "Sample",
            "Fill",
            "GetModel",
            "ListModels",
            "Stream",
        ]
        paths = [ours + name for name in methods] + [
            theirs + name for name in ("ModelInfer", "ModelStreamInfer", "ModelMetadata", "ModelConfig")
        ]
        for metadata in ([], [("authorization", "Bearer wrong-guess")], [("authorization", TOKEN)]):
            for path in paths:
                with pytest.raises(grpc.RpcError) as raised:
                    list(channel.stream_stream(path)(iter([b""]), metadata=metadata))
                assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED, path
            assert (
                http(f"{server.url}/v2/models/array/infer", {}, dict(metadata))[0]
                == http(f"{server.url}/v2/models/array", None, dict(metadata))[0]
                == 401
            )
        assert http(f"{server.url}/v2/models/array", None, {"Authorization": f"Bearer {TOKEN}"})[0] == 200
        assert http(f"{server.url}/v2/health/ready")[0] == 200 and channel.unary_unary(theirs + "ServerReady")(b"")
        with pytest.raises(latentd.Unauthenticated):
            server.client().score(ROWS)

        client = server.client(token=TOKEN)
        assert len(client.score(ROWS)) == 1
        (tmp_path / "tokens").write_text("rotated")
        eventually(lambda: http(f"{server.url}/v2", None, {"Authorization": "Bearer rotated"})[0] == 200)
        with pytest.raises(latentd.Unauthenticated):
            client.score(ROWS)
    assert TOKEN not in server.log and "wrong-guess" not in server.log


def test_an_open_port_or_an_empty_token_file_is_refused(models, tmp_path):
    assert "--allow-unauthenticated" in run("serve", models / "array", "--host=0.0.0.0", status=2).stderr
    (tmp_path / "tokens").write_text("\n")
    assert "token" in run("serve", models / "array", "--token-file", tmp_path / "tokens", status=2).stderr


class Authority:
    def __init__(self):
        self._ca = trustme.CA()
        self._leaf = self._ca.issue_cert("127.0.0.1")
        self.options = {
            "ca": self._ca.cert_pem.bytes(),
            "cert": self._leaf.cert_chain_pems[0].bytes(),
            "key": self._leaf.private_key_pem.bytes(),
        }

    def install(self, folder):
        for name, pem in self.options.items():
            (folder / name).write_bytes(pem)

    def context(self, identify=True):
        context = ssl.create_default_context(cadata=self.options["ca"].decode())
        if identify:
            self._leaf.configure_cert(context)
        return context


def test_mutual_tls_with_certificates_that_rotate(models, tmp_path):
    old, new = Authority(), Authority()
    old.install(tmp_path)
    files = [f"--tls-cert={tmp_path}/cert", f"--tls-key={tmp_path}/key", f"--client-ca={tmp_path}/ca"]
    with Server(models / "array", *files, "--admin-port=0", "--reload-interval=0.05") as server:
        url, admin = (
            server.url.replace("http", "https") + "/v2/models/array",
            f"http://127.0.0.1:{server.ports['admin_port']}",
        )

        def refused(**options):
            with pytest.raises(latentd.Unavailable):
                server.client(timeout=0.5, **options).score(ROWS)
            return True

        assert len(server.client(**old.options).score(ROWS)) == 1 and http(url, context=old.context())[0] == 200
        assert refused() and refused(ca=old.options["ca"]) and http(url, context=old.context(identify=False))[0] == 0
        assert [http(admin + path)[0] for path in ("/metrics", "/v2/health/live", "/v2/models/array")] == [
            200,
            200,
            404,
        ]

        (tmp_path / "key").write_bytes(new.options["key"])
        eventually(lambda: "reload failed" in server.log)
        assert len(server.client(**old.options).score(ROWS)) == 1
        new.install(tmp_path)
        eventually(lambda: http(url, context=new.context())[0] == 200)
        assert len(server.client(**new.options).score(ROWS)) == 1
        stale = {**old.options, "ca": new.options["ca"]}
        context = old.context()
        context.load_verify_locations(tmp_path / "ca")
        assert refused(**stale) and http(url, context=context)[0] == 0
        env = {f"LATENTD_{name.upper()}": str(tmp_path / name) for name in new.options}
        assert "array" in run("inspect", f"grpcs://{server.address}/array", env=env).stdout


@pytest.mark.parametrize("port", ["http_port", "grpc_port"])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_client_of_a_replaced_authority_cant_resume_its_session(models, tmp_path, port, version):
    old = Authority()
    old.install(tmp_path)
    context = old.context()
    context.maximum_version = version
    context.set_alpn_protocols(["h2"])
    files = [f"--tls-cert={tmp_path}/cert", f"--tls-key={tmp_path}/key", f"--client-ca={tmp_path}/ca"]

    def greet(session=None):
        """The connection's session, and whether it was resumed, once the server has spoken HTTP/2."""
        plain = socket.create_connection(("127.0.0.1", server.ports[port]), 20)
        with context.wrap_socket(plain, server_hostname="127.0.0.1", session=session) as secure:
            secure.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0")
            if not secure.recv(100):
                raise ConnectionError
            return secure.session, secure.session_reused

    with Server(models / "array", *files, "--reload-interval=0.05") as server:
        session, resumed = greet(greet()[0])
        assert resumed
        (tmp_path / "ca").write_bytes(Authority().options["ca"])
        eventually(lambda: server.log.count("loaded the TLS") == 2)
        with pytest.raises(OSError):
            greet(session)
