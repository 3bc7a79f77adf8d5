from turnlog.core.store.admission import spend_message as spend_message
