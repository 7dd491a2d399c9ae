"""Delivers findings and issue events to webhooks through a durable outbox."""
