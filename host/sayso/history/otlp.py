"""A collector of OTLP logs, reached through OpenTelemetry's own exporter. This needs the extra `otlp`."""

import logging
import os
import re
import socket
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import requests
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExporter, LogRecordExportResult
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from sayso.history.sending import Record
from sayso_approvals.errors import Code, SaysoError

_LOGS = "/v1/logs"
_WARNINGS = ("extension/denied", "extension/failed", "extension/blocked", "policy/decided")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


class Collector:
    """The collector at `url`, or else where the standard variables say. There is no default."""

    def __init__(self, url: str | None) -> None:
        protocol = _variable("LOGS_PROTOCOL") or _variable("PROTOCOL") or "http/protobuf"
        if protocol not in ("http/protobuf", "grpc"):
            hint = "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc."
            raise SaysoError(Code.USAGE, f"OpenTelemetry's exporter does not speak {protocol[:40]!r}", hint)
        exact = "" if url is not None else _variable("LOGS_ENDPOINT")
        endpoint = _checked(exact or (_variable("ENDPOINT") if url is None else url.strip()))
        self._session = _Session()
        self._exporter: LogRecordExporter
        if protocol == "grpc":
            from opentelemetry.exporter.otlp.proto.grpc.exporter import InvalidCompressionValueException
            from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcExporter

            try:
                self._exporter = GrpcExporter(endpoint)
            except InvalidCompressionValueException as error:
                raise SaysoError(Code.USAGE, str(error), "Set it to gzip, or leave it out.") from None
        else:
            from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter

            if not exact:
                parts = urlsplit(endpoint)
                endpoint = parts._replace(path=parts.path.rstrip("/").removesuffix(_LOGS) + _LOGS).geturl()
            self._exporter = OTLPLogExporter(endpoint, session=self._session)
        self.address = re.sub(r"(?<=//)[^/]*@|\?.*", "", endpoint)
        """Without a password or a query, so it can be shown and stays the same when a token changes."""
        ours = Resource.create({"service.name": "sayso", "host.name": socket.gethostname()})
        self._resource = ours.merge(OTELResourceDetector().detect())

    def deliver(self, batch: Sequence[Record]) -> None:
        """Return once the collector has taken the whole batch, and otherwise raise."""
        logger, complaints = logging.getLogger("opentelemetry"), _Complaints()
        logger.addHandler(complaints)
        self._session.cause = ""
        try:
            result = self._exporter.export([self._log_record(each) for each in batch])
        finally:
            logger.removeHandler(complaints)
        if result is not LogRecordExportResult.SUCCESS:
            cause = self._session.cause or complaints.first or "as before"
            message = f"the collector at {self.address} did not take the records: {cause}"
            raise SaysoError(Code.COLLECTOR_FAILED, message, "Nothing is lost. The next try goes on from here.")

    def close(self) -> None:
        """Close the connection."""
        self._exporter.shutdown()

    def _log_record(self, record: Record) -> ReadableLogRecord:
        severity = SeverityNumber.WARN if record.type in _WARNINGS else SeverityNumber.INFO
        log = LogRecord(
            timestamp=_nanoseconds(record.time),
            severity_number=severity,
            severity_text=severity.name,
            event_name=f"sayso.{record.type.replace('/', '.')}",
            body=record.body,
            attributes={"log.record.uid": record.id} | {f"sayso.{name}": each for name, each in record.about.items()},
        )
        return ReadableLogRecord(log, self._resource, InstrumentationScope("sayso"))


def _checked(url: str) -> str:
    hint = "Give its address, as in --otlp https://collector.example.com:4318, or set OTEL_EXPORTER_OTLP_ENDPOINT."
    if not url:
        raise SaysoError(Code.USAGE, "no collector is named", hint)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url) or not url.isprintable():
        raise SaysoError(Code.USAGE, "the collector's address is not an http or https URL", hint)
    return url


class _Session(requests.Session):
    """The exporter alone takes a redirect, a login page and a partial refusal for success. Each would lose records."""

    cause = ""
    """Why the latest request failed. The exporter tells that to its log only now and then."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            response = super().send(request, **options)
        except OSError as error:
            self.cause = str(_first_cause(error))
            raise
        self.cause = _refusal(response)
        if self.cause and response.status_code < 400:
            raise ValueError(self.cause)
        return response


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__context__) if error.__context__ else error


def _refusal(response: requests.Response) -> str:
    kind = response.headers.get("content-type", "")
    if response.status_code >= 300:
        return f"it answered {response.status_code} {response.reason}"
    if "html" in kind:
        return "it answered with a web page, so it may be another server"
    partial = ExportLogsServiceResponse.FromString(response.content if "protobuf" in kind else b"").partial_success
    rejected = partial.rejected_log_records
    return f"it rejected {rejected} of them: {partial.error_message[:500]}" if rejected else ""


def _nanoseconds(time: str) -> int | None:
    """An imported session may have any text for a time, and OTLP has none before 1970 or after 2554."""
    try:
        nanoseconds = round(datetime.fromisoformat(time).timestamp() * 1000) * 1_000_000
    except (ValueError, OverflowError):
        return None
    return nanoseconds if 0 < nanoseconds < 1 << 64 else None


class _Complaints(logging.Handler):
    """Over gRPC, the log is the only place where the exporter says why it failed."""

    first = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage()
