"""The network errors of a request to a remote MCP server, and their descriptions."""

import ssl

import httpx2

NETWORK_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError)
NEVER_SENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError)


def describe_network_error(error: Exception, host: str) -> str:
    """Describe `error` without quoting it, because its text may contain a header value."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error) or isinstance(error.__cause__, ssl.SSLCertVerificationError):
        return f"This computer does not trust the certificate of {host}. Ask whoever runs that server."
    if isinstance(error, httpx2.ProxyError):
        return f"This computer's proxy refused the connection to {host}. Check the proxy settings."
    if isinstance(error, httpx2.LocalProtocolError):
        return "One of its headers holds a character that is not allowed there. Correct the server's settings."
    if isinstance(error, NEVER_SENT_ERRORS):
        return f"{host} cannot be reached. Check the internet connection and the server's address."
    return f"The connection to {host} broke before the answer came."
