"""A certificate for a test's own server, and a proxy that leads only to such servers."""

import datetime
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def create_self_signed_context(path, *hosts):
    """A server's TLS context. Its certificate is written to `path`, for SSL_CERT_FILE."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={hosts[0]}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName(map(x509.DNSName, hosts))
    certificate = builder.add_extension(names, False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def create_private_authority(path, host):
    """Writes a CA's certificate to `path`, and returns the certificate and key that it issues to `host`, as PEM.

    They are as OpenSSL's stock commands make them: with no key usage, key identifiers or alternative names.
    """
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("Private CA", host))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    root = x509.CertificateBuilder(issuer, issuer, authority.public_key(), 1, now - day, now + day)
    root = root.add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
    issued = x509.CertificateBuilder(issuer, subject, key.public_key(), 2, now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(root.sign(authority, hashes.SHA256()).public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return issued.sign(authority, hashes.SHA256()).public_bytes(pem) + private


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        proxy = self.server
        _connect, address, _version = self.request.recv(65536).split(b"\r\n")[0].decode().split()
        proxy.asked.append(address)
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.ports[address])) as onward:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with proxy.tls.wrap_socket(self.request, server_side=True) as client:
                while data := (source := select.select([client, onward], [], [])[0][0]).recv(65536):
                    (onward if source is client else client).sendall(data)


@contextmanager
def run_tls_proxy(tls, ports):
    """A CONNECT proxy behind which each "host:port" in `ports` is that plain loopback port, with TLS added."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as proxy:
        proxy.tls, proxy.ports, proxy.asked, proxy.daemon_threads = tls, ports, [], True
        proxy.url = f"http://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
