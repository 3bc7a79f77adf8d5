from turnlog.core.store.calls.counts import disabled as disabled
from turnlog.core.store.calls.counts import switch as switch
