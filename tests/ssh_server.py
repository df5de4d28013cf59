"""A real sshd on loopback, with keys of its own, behind a relay that a test can cut or freeze."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import threading
import uuid

import pytest

from tests.capturing import processes_marked, wait_until
from tests.support import free_port


class Relay:
    def __init__(self, target_port):
        self.connections = 0
        self.flowing = threading.Event()  # cleared, it drops off the network without closing anything
        self.flowing.set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self._ends = []
        threading.Thread(target=self._accept, args=(target_port,), daemon=True).start()

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
        self.flowing.set()

    def close(self):
        self._ends.append(self._server)
        self.cut()

    def _accept(self, target_port):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._server.accept()[0], socket.create_connection(("127.0.0.1", target_port))
                self.connections += 1
                self._ends += [near, far]
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16), self.flowing.wait())[0]:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


class Host:
    """`ssh gpubox` reaches it. `ssh stranger` reaches it too, but under a name whose key is not known."""

    name = "gpubox"

    def __init__(self, folder, sshd):
        self.mark = uuid.uuid4().hex
        self.forwarded_port = free_port()
        port = free_port()
        self.relay = Relay(port)
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text(f"gpubox {(folder / 'host_key.pub').read_text()}")
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {folder}/host_key
            AuthorizedKeysFile {folder}/user_key.pub
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            SetEnv HOST_MARK={self.mark} HOME={folder} XDG_CACHE_HOME={os.environ["XDG_CACHE_HOME"]}
            ForceCommand printf 'A login script says hello'; eval "$SSH_ORIGINAL_COMMAND"
        """)
        (folder / "config").write_text(f"""
            HostName 127.0.0.1
            Port {self.relay.port}
            User {getpass.getuser()}
            IdentityFile {folder}/user_key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {folder}/known_hosts
            GlobalKnownHostsFile /dev/null
            BatchMode yes
            RequestTTY force
            LocalForward 127.0.0.1:{self.forwarded_port} 127.0.0.1:{port}
            Host gpubox
                HostKeyAlias gpubox
        """)
        # ssh finds its configuration by the account, not by HOME, so a wrapper points it at this one.
        (folder / "bin").mkdir()
        (folder / "bin" / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
        (folder / "bin" / "ssh").chmod(0o755)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        log = folder / "sshd.log"
        log.touch()
        self._sshd = subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", log])
        wait_until(lambda: "listening" in log.read_text() or self._sshd.poll() is not None)
        assert self._sshd.poll() is None, log.read_text()

    @property
    def processes(self):
        return processes_marked(self.mark)

    def stop(self):
        self.relay.close()
        self._sshd.terminate()
        self._sshd.wait()


@contextlib.contextmanager
def ssh_host(folder, monkeypatch):
    """Fails the test if it leaves any process on the host."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if sshd is None:
        assert not os.environ.get("CI"), "sshd is missing"
        pytest.skip("there is no sshd; install openssh-server")
    host = Host(folder, sshd)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    try:
        yield host
        wait_until(lambda: not host.processes, 30)
    finally:
        host.stop()
