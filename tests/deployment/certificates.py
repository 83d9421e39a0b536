import subprocess

from tests.harness.needs import program


def issue(folder, address):
    """A new authority, which is returned, and its `certificate.pem` and `key.pem` for an IP."""
    folder.mkdir(parents=True, exist_ok=True)
    new = [program("openssl"), "req", "-x509", "-noenc", "-newkey", "ec"]
    new += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    authority = "-subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem"
    server = (
        "-subj /CN=broker -CA ca.pem -CAkey ca.key -keyout key.pem -out certificate.pem "
        f"-addext subjectAltName=IP:{address} -addext basicConstraints=CA:FALSE"
    )
    for options in (authority, server):
        subprocess.run([*new, *options.split()], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"
