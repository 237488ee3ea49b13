"""Regular expressions that masking, token detection and credential splitting share. Strings are fragments."""

import re

AUTHORIZATION_SCHEME = "bearer|basic|token|bot"
# Only these two schemes are unambiguous in the middle of a longer text.
OPTIONAL_SCHEME_PREFIX = "(?i:bearer |basic )?"
UUID_PREFIX = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-"
HOST_AND_PORT = r"[\w.-]++:\d{2,5}"
SOCKET_ADDRESS_START = r"(?:tcp|unix)\("  # in a Go DSN, such as user:password@tcp(host:3306)/database
UUID = re.compile(UUID_PREFIX + "[0-9a-f]{12}", re.IGNORECASE)
URL_PATTERN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.:-]{0,40})://(?:(?P<user>[^\s:/?#@]*)(?::(?!\d+[/?#])(?P<password>\S*))?@)?"
    r"(?P<host>[^\s/?#@]*)(?P<path>[^\s?#]*)(?P<query>\S*)",
    re.IGNORECASE,
)
# The conventional names of environment variables that hold a credential.
CREDENTIAL_VARIABLE = re.compile(r"[A-Z0-9_]*(TOKEN|SECRET|PASSWORD|APIKEY|_KEY|_KEY_ID|_PAT)")
