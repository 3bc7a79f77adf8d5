import { CircleQuestionMark, ClipboardCheck } from "lucide-preact";
import { useState } from "preact/hooks";
import { api } from "../api";
import { codeOf } from "../api/errors";
import { isCliTool } from "../log/callContent";
import type { Call } from "../log/model";
import { Button } from "../ui/Button";
import { DecisionGuard } from "../ui/DecisionGuard";
import { Field } from "../ui/Form";
import { useAction } from "../ui/hooks";
import { ErrorNotice, Notice } from "../ui/Notice";
import { useThread } from "./context";

/** Lets the user record the outcome of a call whose outcome is unknown. The turn does not wait for this. */
export function OutcomeCard({ call }: { call: Call }) {
  const thread = useThread();
  const action = useAction();
  const [note, setNote] = useState("");
  const [sent, setSent] = useState<{ happened: boolean; note?: string }>();

  const record = (happened: boolean) =>
    action.run(async () => {
      const recordedOutcome = { happened, note: note || undefined };
      try {
        await api.recordOutcome(thread.id, call.id, recordedOutcome);
      } catch (error) {
        if (codeOf(error) === "outcome_known") setSent(recordedOutcome);
        throw error;
      } finally {
        thread.feed.refresh();
      }
      setSent(recordedOutcome);
    });

  if (call.recordedOutcome) {
    const { happened, note: recordedNote } = call.recordedOutcome;
    const wasTooLate =
      sent &&
      (sent.happened !== happened || (!!sent.note && sent.note !== recordedNote && !call.recordedOutcome.erased));
    const outcome = happened ? "happened" : "did not happen";
    return (
      <>
        <p class="settled">
          <ClipboardCheck />
          <span>
            {thread.owner ? "They" : "You"} recorded that it {outcome}
            {recordedNote && `: ${recordedNote}`}
          </span>
        </p>
        {wasTooLate && (
          <Notice tone="warning" role="alert">
            <strong>Your answer came too late, and was not applied.</strong> You had already recorded that it {outcome},
            in another tab or client.
          </Notice>
        )}
      </>
    );
  }
  return (
    <DecisionGuard>
      <fieldset class="card asking" aria-label={`Outcome of ${call.tool}`}>
        <div class="card-title">
          <CircleQuestionMark />
          <strong>Did this happen?</strong>
        </div>
        <p>
          The call began, but no result came back.
          {thread.isManageable && !isCliTool(call.tool) && " It will not be made again without your approval."}
          {thread.isManageable && " If you find out, record it here."}
        </p>
        {thread.isManageable && (
          <>
            <Field label="Note (optional)">
              <input value={note} maxLength={4000} onInput={(event) => setNote(event.currentTarget.value)} />
            </Field>
            <ErrorNotice error={action.error} />
            <div class="card-buttons" aria-busy={action.isBusy}>
              <Button onClick={() => record(true)}>It happened</Button>
              <Button onClick={() => record(false)}>It did not happen</Button>
            </div>
          </>
        )}
      </fieldset>
    </DecisionGuard>
  );
}
