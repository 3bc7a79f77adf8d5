"""The `fullenrich.find_emails` tool.

It submits a batch in one POST and never retries, as there is no idempotency key.
"""

import logging

from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.errors import InvalidInput, OutcomeUnknown, Retryable, ToolError, Unavailable
from turnlog.features.fullenrich.provider import BATCH_NAME_PREFIX
from turnlog.features.fullenrich.schemas import Contacts
from turnlog.features.fullenrich.settings import FullEnrichSettings
from turnlog.features.research.vendor import VendorClient, VendorResponse

logger = logging.getLogger(__name__)

_KEY_ADVICE = "Check the key that fullenrich.api_key_env names."
_ADVICE = {401: _KEY_ADVICE, 402: "The account is out of credit.", 403: _KEY_ADVICE}


class FullEnrichClient(VendorClient[FullEnrichSettings]):
    name = "FullEnrich"
    key_header = ("authorization", "Bearer {}")
    rate_limit_status = None

    async def find_emails(self, ctx: ToolContext, contacts: Contacts) -> str:
        """Find the work emails of up to 25 people. It takes minutes, and each email that is found costs money.

        An email's `grade` is the vendor's: DELIVERABLE is confirmed, HIGH_PROBABILITY is likely, CATCH_ALL cannot be
        checked, and INVALID will bounce. Take any other, or none, as unverified. If none is found, never guess one.
        """
        batch = {
            "name": BATCH_NAME_PREFIX + ctx.job_id,
            "webhook_url": ctx.callback_url,
            "data": [contact.as_sent() for contact in contacts],
        }
        response = await self.request(ctx, "/api/v2/contact/enrich/bulk", body=batch)
        if response.status == 200 and (vendor_id := response.text_at("enrichment_id")):
            return vendor_id
        raise _failure(response)


def _failure(response: VendorResponse) -> ToolError:
    summary = f"FullEnrich answered HTTP {response.status}."
    if response.status == 408 or not 300 <= response.status < 500:
        # A gateway may have given up after passing the batch on, so the call waits for a report.
        return OutcomeUnknown(f"{summary} It gave no id for the batch.")
    if response.status in (400, 422):
        return InvalidInput(f"FullEnrich refused the batch. {response.text_at('message')}".strip())
    if response.status == 429:
        return Retryable("FullEnrich's rate limit is reached. Try again in a minute.")
    # Not raised as a fault, which would leave the call waiting for a job that was refused.
    problem = f"{summary} {_ADVICE.get(response.status, 'Check fullenrich.base_url.')}"
    logger.error(problem)
    return Unavailable(f"Nobody was looked up, and the operator must see to it. {problem}")
