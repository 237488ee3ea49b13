"""Send records as OpenTelemetry logs: OTLP over HTTP, in protobuf."""

import asyncio
import gzip
from http import HTTPStatus
from urllib.parse import urlsplit

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2 as logs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from doorlatch_core import __version__
from doorlatch_core.base import codec
from doorlatch_core.history.exporters.records import ExportError, get_machine_identity
from doorlatch_core.net.http_client import create_client
from doorlatch_core.tool import Json

PROTOBUF = "application/x-protobuf"
LOGS_PATH = "/v1/logs"
REQUEST_TIMEOUT_SECONDS = 12
MAX_RESPONSE_BYTES = 1 << 16
NOT_ATTRIBUTES = ("time", "computer", "user", "record", "event")
NOTABLE_OUTCOMES = ("blocked", "denied", "timed-out", "unknown")
# Collectors use either status for a record that exceeds one of their limits.
REFUSED_CONTENT = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
OMITTED_ARGUMENTS = "[left out: the collector refused them]"


class OtlpExporter:
    """Sends records to an OTLP collector. Unlike a standard OTLP client, it leaves records pending after any error."""

    def __init__(self) -> None:
        self._delivered_ids: set[str] = set()  # ids delivered from a split batch that then failed
        self._rejected_count = 0
        try:
            self._client = create_client()
        except (ValueError, httpx.InvalidURL) as error:
            raise ExportError("This computer's proxy setting cannot be used. Correct it.") from error

    async def send(self, endpoint: str, headers: dict[str, str], records: list[Json]) -> int:
        """Deliver `records`, and return how many the collector rejected. OTLP forbids resending those."""
        if pending_records := [record for record in records if record["record"] not in self._delivered_ids]:
            await self._deliver_records(endpoint, headers, pending_records)
        rejected_count, self._rejected_count = self._rejected_count, 0
        self._delivered_ids.clear()
        return rejected_count

    async def close(self) -> None:
        await self._client.aclose()

    async def _deliver_records(self, endpoint: str, headers: dict[str, str], records: list[Json]) -> None:
        """Split a refused batch, and finally omit the arguments, so that an agent's call cannot block later records."""
        response, body = await self._post_payload(endpoint, headers, await asyncio.to_thread(encode_records, records))
        if response.is_success:
            self._rejected_count += _parse_rejected_count(response.headers.get("Content-Type", ""), body)
            self._delivered_ids.update(record["record"] for record in records)
        elif response.status_code in REFUSED_CONTENT and len(records) > 1:
            half = len(records) // 2
            await self._deliver_records(endpoint, headers, records[:half])
            await self._deliver_records(endpoint, headers, records[half:])
        elif response.status_code in REFUSED_CONTENT and records[0].get("arguments") not in (None, OMITTED_ARGUMENTS):
            await self._deliver_records(endpoint, headers, [records[0] | {"arguments": OMITTED_ARGUMENTS}])
        else:
            raise _build_status_error(response)

    async def _post_payload(
        self, endpoint: str, headers: dict[str, str], content: bytes
    ) -> tuple[httpx.Response, bytes]:
        body = b""
        try:
            async with (
                asyncio.timeout(REQUEST_TIMEOUT_SECONDS),
                self._client.stream(
                    "POST", _build_logs_url(endpoint), content=content, headers=_build_headers(headers)
                ) as response,
            ):
                async for part in response.aiter_bytes():
                    if len(body := body + part) > MAX_RESPONSE_BYTES:
                        break
                return response, body
        except TimeoutError:
            raise ExportError("It does not answer. Check the network and the collector.") from None
        except ValueError, httpx.InvalidURL, httpx.LocalProtocolError:
            raise ExportError("Its address or one of its headers cannot be used. Correct them.") from None
        except (httpx.HTTPError, OSError, OverflowError, ExceptionGroup) as error:
            # Only a ConnectError's message is sure to contain no header value.
            cause = f" ({error})" if isinstance(error, httpx.ConnectError) else ""
            raise ExportError(f"It cannot be reached{cause}. Check the network and the address.") from None


def _build_logs_url(endpoint: str) -> str:
    parts = urlsplit(endpoint)
    return parts._replace(path=parts.path.rstrip("/").removesuffix(LOGS_PATH) + LOGS_PATH).geturl()


def _build_headers(configured_headers: dict[str, str]) -> httpx.Headers:
    headers = httpx.Headers(configured_headers)
    headers.update({"Content-Type": PROTOBUF, "Content-Encoding": "gzip", "Accept-Encoding": "identity"})
    return headers


def _build_status_error(response: httpx.Response) -> ExportError:
    is_auth_error = response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    remediation = "Check otlp_headers." if is_auth_error else "Check the address and the collector."
    retry_after = response.headers.get("Retry-After", "")
    return ExportError(
        f"It answered with error {response.status_code}. {remediation}",
        float(retry_after) if retry_after.isdecimal() else 0,
    )


def _parse_rejected_count(content_type: str, body: bytes) -> int:
    not_a_collector = "What answers there is not a collector. Check the address, or sign in to the network."
    if "html" in content_type:  # a captive portal also returns 200
        raise ExportError(not_a_collector)
    if not content_type.startswith(PROTOBUF):  # some log services answer with JSON, or with nothing
        return 0
    try:
        return ExportLogsServiceResponse.FromString(body).partial_success.rejected_log_records
    except DecodeError:
        raise ExportError(not_a_collector) from None


def encode_records(records: list[Json]) -> bytes:
    source = {"service.name": "doorlatch", "service.version": __version__}
    source |= {"host.name": get_machine_identity()["computer"], "user.name": get_machine_identity()["user"]}
    scope = logs.ScopeLogs(
        scope=InstrumentationScope(name="doorlatch.history"), log_records=map(_build_log_record, records)
    )
    resource_logs = logs.ResourceLogs(resource=Resource(attributes=_build_attributes(source)), scope_logs=[scope])
    return gzip.compress(ExportLogsServiceRequest(resource_logs=[resource_logs]).SerializeToString(), 3)


def _build_log_record(record: Json) -> logs.LogRecord:
    attributes = {f"doorlatch.{key}": value for key, value in record.items() if key not in NOT_ATTRIBUTES}
    is_notable = record.get("flagged") or record.get("outcome") in NOTABLE_OUTCOMES
    summary = record["note"] if record["event"] == "note" else "{app}: {tool} on {server}: {outcome}".format_map(record)
    time = int(record["time"] * 1e9)
    return logs.LogRecord(
        time_unix_nano=time,
        observed_time_unix_nano=time,
        severity_number=logs.SEVERITY_NUMBER_WARN if is_notable else logs.SEVERITY_NUMBER_INFO,
        severity_text="WARN" if is_notable else "INFO",
        event_name=f"doorlatch.{record['event']}",
        body=_build_value(summary),
        attributes=_build_attributes(attributes | {"log.record.uid": record["record"]}),
    )


def _build_attributes(values: Json) -> list[KeyValue]:
    return [KeyValue(key=key, value=_build_value(value)) for key, value in values.items() if value is not None]


def _build_value(value: object) -> AnyValue:
    """Arguments are sent as JSON text: nested attributes would let an agent create columns in the log index."""
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and value.bit_length() < 64:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    text = value if isinstance(value, str) else codec.dump_json(value, ensure_ascii=False)
    return AnyValue(string_value=text.encode(errors="backslashreplace").decode())  # protobuf rejects surrogates
