"""Every setting, with its default and its help. Later sources win: defaults, a file, variables, flags."""

import json
import logging
import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_state_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from dumpscope.errors import Invalid
from dumpscope.model.documents import describe, read_document, suggestion
from dumpscope.model.select import OnError
from dumpscope.model.service import Config

_PREFIX = "DUMPSCOPE_"
_COMMAND_VARIABLES = ("server", "config")


def _as_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else [item.strip() for item in value.split(",") if item.strip()]


def _as_mapping(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("{"):
        return json.loads(value)
    if not isinstance(value, str | list):
        return value
    pairs = [str(pair).split("=", 1) for pair in _as_list(value)]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("write each as RECORDED=LOCAL")
    return dict(pairs)


def _header_safe(token: SecretStr) -> SecretStr:
    text = token.get_secret_value()
    if not text or not all("!" <= character <= "~" for character in text):
        raise ValueError("a token is one or more printable ASCII characters, with no space")
    return token


def _web_address(address: SecretStr) -> SecretStr:
    text = address.get_secret_value()
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message may quote the secret
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise ValueError("give a whole address with no space, such as https://hooks.example/services/KEY")
    return address


Location = Annotated[Path, AfterValidator(Path.expanduser)]
Token = Annotated[SecretStr, AfterValidator(_header_safe)]
Words = Annotated[list[str], BeforeValidator(_as_list)]
Duration = Annotated[float, Field(gt=0, le=1e9)]


class Settings(BaseSettings):
    """The settings of a server or a command. Build them with `load`."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, enable_decoding=False, extra="forbid", use_attribute_docstrings=True
    )

    roots: Annotated[list[Location], BeforeValidator(_as_list)] = []
    """The directories that the server may read."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """0 picks a free port."""
    state: Location = Field(default_factory=lambda: user_state_path("dumpscope"))
    """The directory of the catalog and the generated token. A local disk is fastest."""
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads that read and processes that parse. By default, the cores that affinity and the CPU quota allow."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then do the reading."""
    debug: bool = False
    """Run all jobs in order, on one thread."""

    token: Token | None = None
    """Allows everything. If unset, one is generated and kept in the state directory."""
    read_token: Token | None = None
    """Allows reading only."""
    allowed_hosts: Words = []
    """Names that clients may use for the server, besides its own and any IP address. `*` allows all."""
    cors_origins: Words = []
    """Origins of other sites whose pages may call the API, such as `https://board.example`."""
    root_path: Annotated[str, Field(pattern=r"^(/[\w.~@-]+)*/?$")] = ""
    """The path prefix that a proxy serves Dumpscope under."""
    tls_cert: Location | None = None
    """A PEM certificate chain; with it, the server speaks HTTPS."""
    tls_key: Location | None = None
    """Its private key, if that is a file of its own."""

    on_error: OnError = "report"
    """What a job does about an unusable file: `report` lists it, `skip` only counts it, `fail` fails."""
    source_map: Annotated[dict[str, str], BeforeValidator(_as_mapping)] = {}
    """Recorded source directories, each with the local one (under a root) that holds its files."""
    set_aside: Words = []
    """Node patterns whose NaN and Inf are expected."""
    silence: Words = []
    """Findings to leave out: each a kind, a subject, or `KIND:SUBJECT`."""
    follow: bool = False
    """Follow the dumps found under the roots, and look for new ones."""
    poll_seconds: Duration = 1
    """How often a followed dump is polled."""
    settle_seconds: Duration = 300
    """How long following waits for a half-written file or a late rank."""
    webhook: Annotated[SecretStr, AfterValidator(_web_address)] | None = None
    """An address that is told of each new fault of a followed dump, such as a Slack incoming webhook."""
    resume_jobs: bool = True
    """Whether a restart resumes unfinished jobs, rather than failing them."""
    stall_seconds: Duration = 600
    """A job fails when one batch of its reading takes this long."""

    max_body_bytes: PositiveInt = 32 << 20
    """The largest request body (413)."""
    max_targets: PositiveInt = 100_000
    """The most targets and node names in a watchpoint (422)."""
    max_patterns: PositiveInt = 1000
    """The most node patterns in a watchpoint or a selection (422)."""
    max_json_values: PositiveInt = 250_000
    """The most elements in a slice sent as JSON (413)."""
    max_read_memory_mb: PositiveInt = 512
    """The most memory for the downloads, statistics and previews in progress (429)."""
    max_cache_mb: PositiveInt = 2000
    """The largest size of the command line's cache. A command that leaves it larger empties it."""
    max_running_jobs: PositiveInt = 16
    """The most jobs that run at once. Others stay queued."""
    max_queued_jobs: PositiveInt = 1000
    """The most unfinished jobs that clients may have started (429)."""
    max_sockets: PositiveInt = 500
    """The most open WebSockets (429)."""
    keep_events_seconds: Duration = 7 * 86400
    """How long events are kept."""
    keep_jobs_seconds: Duration = 30 * 86400
    """How long finished jobs are kept. Their hits stay with the dump."""
    heartbeat_seconds: Duration = 15
    """How often an idle WebSocket gets a heartbeat."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`. `info` logs every request."""
    log_format: Literal["json", "text"] = "json"
    """`json` or `text`, for the log on standard error."""

    _origins: dict[str, str] = PrivateAttr(default_factory=dict)

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load` layers the sources itself, to remember where each value came from.
        return (init_settings,)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        if self.token and self.token == self.read_token:
            raise ValueError("read_token must differ from token")
        return self

    @classmethod
    def load(cls, file: Path | None = None, flags: Mapping[str, Any] | None = None) -> Self:
        """Merges the defaults, a file, the environment and flags. A flag that is None was not given."""
        sources = {
            f"file {file}": _from_file(file) if file else {},
            "environment": _from_environment(),
            "flag": {key: value for key, value in (flags or {}).items() if value is not None},
        }
        origins = {key: origin for origin, values in sources.items() for key in values}
        try:
            settings = cls(**{key: sources[origin][key] for key, origin in origins.items()})
        except ValidationError as error:
            key = str(next(iter(error.errors()[0]["loc"]), ""))
            origin = origins.get(key, "").replace("environment", _PREFIX + key.upper())
            where = f" ({origin})" if origin else ""
            raise Invalid(f"Bad setting{where}: {describe(error.errors())}") from None
        settings._origins = origins
        return settings

    def config(self) -> Config:
        values = self.model_dump(mode="json")
        return Config(settings=values, origins={key: self._origins.get(key, "default") for key in values})


def _from_file(file: Path) -> dict[str, Any]:
    document = read_document(file)
    if not isinstance(document, dict):
        raise Invalid(f"{file} must hold settings by name, such as port = 8000.")
    for key in document.keys() - Settings.model_fields.keys():
        hint = suggestion(key.lower(), Settings.model_fields) or " `dumpscope config` lists the settings."
        raise Invalid(f"Unknown setting {key!r} in {file}.{hint}")
    return document


def _from_environment() -> dict[str, Any]:
    known = [*Settings.model_fields, *_COMMAND_VARIABLES]
    for variable in os.environ:
        key = variable.removeprefix(_PREFIX).lower()
        if variable.startswith(_PREFIX) and key not in known:
            # Schedulers set variables of their own under a service's name, so only a near miss is an error.
            if nearest := get_close_matches(key, known, n=1, cutoff=0.75):
                raise Invalid(f"Unknown variable {variable}. Did you mean {_PREFIX}{nearest[0].upper()}?")
            logging.getLogger("dumpscope").warning("%s is not a setting, and is ignored.", variable)
    return EnvSettingsSource(Settings)()
