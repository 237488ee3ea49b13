"""The environment of a server that gets a stored secret.

An agent can edit the app's entry, and so the app's environment. The base is therefore the login environment, which this
process inherited from the daemon.
"""

import os
import re
import sys
from collections.abc import Mapping

from doorlatch_bridge.system.environment import SESSION_VARIABLES, get_process_environment
from doorlatch_core.secrets.patterns import CREDENTIAL_VARIABLE

INTERNAL_VARIABLE = re.compile(r"DOORLATCH_.*|MALLOC_(MMAP|TRIM)_THRESHOLD_|PWD|OLDPWD")
ACCOUNT_SELECTOR = re.compile(
    r"""KUBECONFIG | KUBE_?CONTEXT | HELM_KUBECONTEXT | DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS_VERIFY)
    | CONTAINER_(HOST|CONNECTION) | PG(HOST|PORT|USER|DATABASE|SERVICE) | TF_WORKSPACE | CLOUDSDK_ACTIVE_CONFIG_NAME
    | AWS_(ACCESS_KEY_ID|ROLE_ARN|SHARED_CREDENTIALS_FILE|WEB_IDENTITY_TOKEN_FILE) | GOOGLE_APPLICATION_CREDENTIALS
    | (AWS|AZURE|ARM|GOOGLE|GCLOUD|GCP|CLOUDSDK|OCI|GH|GITHUB|GITLAB|DATABRICKS|SNOWFLAKE|CLOUDFLARE|DIGITALOCEAN
        |HCLOUD|VAULT|OP|DOPPLER|OPENAI|SENTRY|VERCEL|PULUMI)
      (_\w+)?_(PROFILE|ACCOUNT|PROJECT|TENANT|SUBSCRIPTION|CLIENT|ORG|REGION|CONTEXT|NAMESPACE|HOST|ADDR|CONFIG)
      (_ID|_DIR|_FILE)?""",
    re.VERBOSE,
)
SEARCH_PATH_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")


def normalize_name(name: str) -> str:
    return name.upper() if sys.platform == "win32" else name


def get_login_environment() -> dict[str, str]:
    return {name: value for name, value in get_process_environment().items() if not INTERNAL_VARIABLE.fullmatch(name)}


def build_secret_environment(app_environment: Mapping[str, str], pass_env: tuple[str, ...]) -> dict[str, str]:
    """Includes the app's account selectors and `pass_env`, so the launch must have passed `authorize_launch`."""
    # An app may withhold credentials on purpose, and they select no program, so only the app supplies them.
    environment = {
        name: value for name, value in get_login_environment().items() if not CREDENTIAL_VARIABLE.fullmatch(name)
    }
    for name in environment.keys() & SEARCH_PATH_VARIABLES:  # a relative entry would load code from the project
        environment[name] = os.pathsep.join(filter(os.path.isabs, environment[name].split(os.pathsep)))
    passed_names = {*map(normalize_name, pass_env), *find_account_selectors(app_environment)}
    return environment | {
        name: value
        for name, value in app_environment.items()
        if name in passed_names or (is_safe_variable(name, value) and not INTERNAL_VARIABLE.fullmatch(name))
    }


def is_safe_variable(name: str, value: str) -> bool:
    """Whether `name=value` can neither select a program nor send a secret to another machine."""
    if name in SESSION_VARIABLES:
        return bool(re.fullmatch(SESSION_VARIABLES[name], value))
    return bool(CREDENTIAL_VARIABLE.fullmatch(name)) and not ACCOUNT_SELECTOR.fullmatch(name)


def find_account_selectors(app_environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in app_environment.items() if ACCOUNT_SELECTOR.fullmatch(name)}
