from typing import Annotated

from fastapi import Query

Owner = Annotated[str | None, Query(description="The user who owns it, if it is shared or you are the operator.")]
Org = Annotated[str | None, Query(description="For the operator: the organisation, if not their own.")]
