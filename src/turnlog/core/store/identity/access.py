from turnlog.core.store.identity.users import count as count
from turnlog.core.store.identity.users import revisions as revisions
