"""The former home of these names."""

from webhook_inbox.catch_up.period import note_id_forms as note

__all__ = ["note"]
