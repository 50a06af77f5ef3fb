"""The one settings file. docs/settings.md lists its keys."""

from pathlib import Path

from tiers.settings import Section, TierSettings
from tiers.yaml_file import YamlFile


class Settings(Section):
    detector: TierSettings = TierSettings()


def load_settings(path: Path | None) -> Settings:
    return YamlFile.read(path).validate(Settings) if path else Settings()
