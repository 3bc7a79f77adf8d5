/** A turn that a backup found unfinished. It waits until a person lets it go on, or stops it. */

import { Check, CircleSlash } from "lucide-preact";
import type { Answer } from "../api/resources";
import { Button } from "../ui/Button";
import { ErrorNotice } from "../ui/Notice";
import { useAction } from "../ui/useAction";
import type { ControlsProps, DetailsProps, SettledProps } from "./controls";
import { Decider } from "./Decider";

export function RestoredDetails({ question }: DetailsProps) {
  return <p>{question.message} Check what has happened before you let it go on.</p>;
}

export function RestoredControls({ terms, onAnswer }: ControlsProps) {
  const action = useAction();
  const answer = (decision: Answer["decision"]) => action.run(() => onAnswer({ decision }));
  return (
    <>
      <ErrorNotice error={action.error} />
      <div class="card-buttons" aria-busy={action.isBusy}>
        <Button kind="primary" onClick={() => answer("reject")}>
          Stop it
        </Button>
        {terms.can_approve && <Button onClick={() => answer("approve")}>Let it go on</Button>}
      </div>
    </>
  );
}

export function SettledRestored({ settlement }: SettledProps) {
  const goesOn = settlement.status === "approved";
  return (
    <div class="settled">
      {goesOn ? <Check /> : <CircleSlash />}
      <p>
        Restored from a backup, and {goesOn ? "allowed to go on" : "stopped"}
        <Decider settlement={settlement} />
      </p>
    </div>
  );
}
