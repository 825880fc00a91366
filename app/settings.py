import re
from ipaddress import ip_network
from pathlib import Path

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from study.common.corpora import data_folder
from study.common.errors import UserError
from study.simulators.weights import ModelStore

_PACKAGE = Path(__file__).resolve().parent
# A checkout keeps templates, static files and migrations beside the package; a wheel, inside it.
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
LOG_LEVELS = ("error", "warning", "info", "debug")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SIM2HUMAN_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".sim2human")
    database_url: str | None = None
    # The address at which participants reach this server, where a proxy hides it from us.
    public_url: str | None = None
    # The addresses or networks whose X-Forwarded-Proto is believed, with commas between.
    trusted_proxies: str = "127.0.0.1,::1"
    metrics_token: SecretStr | None = None
    log_level: str = "warning"
    prolific_token: SecretStr | None = None
    prolific_url: str = "https://api.prolific.com/api/v1/"

    @field_validator("home")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    def check_for_serving(self) -> None:
        if self.public_url and not re.fullmatch(r"https?://[^\s/?#@]+/?", self.public_url):
            raise UserError(
                "Write SIM2HUMAN_PUBLIC_URL as https://study.example.org. sim2human needs a host "
                "name of its own, and can't be served under a path."
            )
        if self.log_level.lower() not in LOG_LEVELS:
            raise UserError(f"Set SIM2HUMAN_LOG_LEVEL to one of: {', '.join(LOG_LEVELS)}.")
        for proxy in self.trusted_proxies.split(",") if self.trusted_proxies != "*" else ():
            try:
                ip_network(proxy.strip())
            except ValueError:
                raise UserError(
                    f"SIM2HUMAN_TRUSTED_PROXIES has {proxy!r}. Write addresses or networks, such "
                    "as 10.0.0.5,172.16.0.0/12."
                ) from None

    @property
    def corpora(self) -> Path:
        return data_folder()

    @property
    def runs(self) -> Path:
        return self.home / "runs"

    @property
    def simulators(self) -> Path:
        return self.home / "simulators"

    @property
    def functions(self) -> Path:
        return self.home / "functions"

    @property
    def backups(self) -> Path:
        return self.home / "backups"

    @property
    def model_store(self) -> ModelStore:
        return ModelStore(self.home / "models")

    def make_home(self) -> Path:
        try:
            # It holds participants' words and ids.
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Can't create {self.home}: {error.strerror}. Set SIM2HUMAN_HOME to a folder "
                "that you can write to."
            ) from None
        return self.home
