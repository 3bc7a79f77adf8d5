"""Notifications: signed webhooks for pending inputs and finished runs, delivered through a transactional outbox."""
