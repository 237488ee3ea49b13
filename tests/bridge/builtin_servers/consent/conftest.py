from tests.support.consent_site import site  # noqa: F401
from tests.support.consent_workspace import agent, database, no_lookups, pass_time, workspace  # noqa: F401
from tests.support.postgres import postgres, postgres_url  # noqa: F401
