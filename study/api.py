"""The public Python interface. Every other name in sim2human is private."""

from study.analysis.results import Analysis, analyse
from study.errors import UserError
from study.protocol.load import read_protocol

__all__ = ["Analysis", "UserError", "analyse", "read_protocol"]
