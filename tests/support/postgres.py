"""A throwaway Postgres server on 127.0.0.1, with a password login, and a PgBouncer to put before it."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HOST = "127.0.0.1"
USER = "tester"
SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "shared_buffers": "64MB",
    "max_connections": "50",
    "fsync": "off",
    "timezone": "UTC",
}


def binaries():
    """The folder that holds the server's programs: from PATH, else Debian's newest."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: -float(path.parts[-3]))
    for initdb in on_path + debian:
        if initdb.with_name("pg_ctl").exists():
            return initdb.parent
    raise RuntimeError(
        "The tests need a Postgres server. Run scripts/test, or put initdb and pg_ctl on PATH."
    )


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class PostgresServer:
    """Use it in a `with` block. Its data and its port outlast `stop` and `restart`, until the block ends."""

    def __init__(self, **settings):
        self.settings = SETTINGS | settings
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self.url = self.url_for(USER, self.password)

    def url_for(self, user, password, database="postgres"):
        return f"postgresql+psycopg://{user}:{password}@{HOST}:{self.port}/{database}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cuped-sql-postgres-"))
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self.account = {}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self.log}")

    def stop(self, mode="fast"):
        """`fast` rolls open transactions back; `immediate` is a crash."""
        if (self.data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def _create(self):
        password_file = self.folder / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)  # the folder itself is closed to other users
        login = f"--username={USER}", f"--pwfile={password_file}", "--auth=scram-sha-256"
        self._run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.writelines(
                f"{key} = '{value}'\n" for key, value in (self.settings | {"port": self.port}).items()
            )

    def _run(self, program, *arguments):
        command = [binaries() / program, *arguments, f"--pgdata={self.data}"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self.account)
        if done.returncode:
            log = self.log.read_text() if self.log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}{log}")


@contextmanager
def pgbouncer(server, **settings):
    """The URL of a pooler in transaction mode, which gives each transaction the session idle longest."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "The tests need PgBouncer. Run scripts/test, or put pgbouncer on PATH."
    port = free_port()
    users, config, log = (server.folder / f"pgbouncer-{port}.{ending}" for ending in ("txt", "ini", "log"))
    own = {"listen_addr": HOST, "listen_port": port, "unix_socket_dir": "", "pool_mode": "transaction"}
    own |= {"auth_type": "scram-sha-256", "auth_file": users, "server_round_robin": 1}
    lines = ["[databases]", f"postgres = host={HOST} port={server.port}", "[pgbouncer]"]
    config.write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in (own | settings).items())]))
    users.write_text(f'"{USER}" "{server.password}"\n')
    for file in users, config:
        file.chmod(0o644)
    with (
        log.open("w") as output,
        subprocess.Popen([program, config], stderr=output, **server.account) as process,
    ):
        try:
            while "process up" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield server.url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()
