"""Telling people of failures, bad dumps and drift, once each."""

from dayfold.alerts.outbox import Report, deliver, reporting
from dayfold.alerts.webhook import Webhook

__all__ = ["Report", "Webhook", "deliver", "reporting"]
