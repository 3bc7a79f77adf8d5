"""The event log's data model: event types, their stored form, and the fold from events to state. No I/O."""
