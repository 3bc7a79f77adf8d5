import { CircleSlash, ShieldCheck } from "lucide-preact";
import { useState } from "preact/hooks";
import { api } from "../api";
import { retrying } from "../api/retry";
import { wakePollers } from "../lib/poller";
import { isCliTool } from "../log/cli";
import type { Settlement } from "../log/model";
import { Button } from "../ui/Button";
import { ErrorNotice } from "../ui/Notice";
import { useAction } from "../ui/useAction";
import type { SettledProps } from "./controls";
import { Decider } from "./Decider";

function describe({ status, edited, remember, reason }: Settlement): string {
  switch (status) {
    case "approved":
      return `Approved${edited ? " with changes" : ""}${remember ? ", and allowed for this thread" : ""}`;
    case "rejected":
      return reason ? `Rejected: ${reason}` : "Rejected";
    case "expired":
      return "Expired before anyone answered";
    case "cancelled":
      return "Withdrawn before anyone answered";
  }
}

export function SettledApproval({ input, settlement, isOwnToDecide }: SettledProps) {
  const action = useAction();
  const [isRequested, setRequested] = useState(false);
  const wasTurnedDown = settlement.status === "rejected" || settlement.status === "expired";
  const isRunnable = !input.question.erased && !isCliTool(input.question.tool);
  const isOverruled = wasTurnedDown && (input.followedUp || isRequested);

  async function runAfterAll() {
    await retrying(() => api.runAfterAll(input.question.input_id));
    setRequested(true);
    wakePollers();
  }

  return (
    <>
      <p class="settled">
        {settlement.status === "approved" ? <ShieldCheck /> : <CircleSlash />}
        <span>
          {describe(settlement)}
          <Decider settlement={settlement} />
          {isOverruled && " · approved later, in a new turn"}
        </span>
        {wasTurnedDown && !isOverruled && isOwnToDecide && isRunnable && (
          <Button kind="link" onClick={() => action.run(runAfterAll)}>
            Run it after all
          </Button>
        )}
      </p>
      <ErrorNotice error={action.error} />
    </>
  );
}
