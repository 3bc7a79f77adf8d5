import { useEffect, useRef } from "preact/hooks";
import { api } from "../api";
import type { Answer, InputInfo, Question, ThreadRef } from "../api/resources";
import { formatTime } from "../lib/format";
import type { Input } from "../log/model";
import { isMe, may } from "../state/account";
import { inbox, settlementOf } from "../state/inbox";
import { DecisionGuard } from "../ui/DecisionGuard";
import { Withheld } from "../ui/Gap";
import { ErrorNotice } from "../ui/Notice";
import { useResource } from "../ui/useResource";
import { useWholeFrom } from "../ui/useWhole";
import { ApproverNote } from "./ApproverNote";
import { inputKind } from "./kinds";
import { LostRace } from "./LostRace";

interface Props {
  input: Input;
  /** Who may decide it. The inbox is told that, and the log is not, so a card in a transcript asks. */
  listed?: InputInfo;
  /** Another user's thread, whose inputs can only be read. */
  sharedIn?: ThreadRef;
}

/** What a call asks of a person, in the transcript and in the inbox alike. */
export function InputCard({ input, listed, sharedIn }: Props) {
  const id = input.question.input_id;
  const known = input.settlement ?? inbox.settled.value[id];
  const isClosed = known?.status === "approved" || known?.status === "cancelled";
  // A step's input is only echoed in this log. The echo lacks who decided, and whether the call was run after all.
  const isEcho = !!input.question.step_id;
  const mustAsk = !listed && !sharedIn && (isEcho || !isClosed) && may("chat");
  const asked = useResource(async () => (mustAsk ? api.input(id) : undefined), `${id} ${isEcho && known?.status}`);
  const info = listed ?? asked.value;
  const served = inbox.settled.value[id] ?? (info && settlementOf(info));
  // Otherwise the log comes first, because it shows an erasure.
  const settlement = isEcho && served?.status === known?.status ? served : (input.settlement ?? served);
  const tooLate = inbox.tooLate.value[id];
  const followedUp = input.followedUp || !!info?.follow_up_turn_id;

  useEffect(() => {
    if (!isEcho || !known || isClosed || followedUp) return;
    // Another tab may have run it after all.
    window.addEventListener("focus", asked.reload);
    return () => window.removeEventListener("focus", asked.reload);
  }, [known?.status, followedUp]);

  // Whoever can approve an input is shown all of it, also without the right to see that in the log.
  const shown = input.question.withheld && info?.can_approve ? info : input.question;
  const {
    whole: question,
    showAll,
    load,
  } = useWholeFrom(
    shown,
    (artifactId): Promise<Question> => (sharedIn ? api.artifact(sharedIn, artifactId) : api.input(id)),
  );
  const place = useRef<HTMLDivElement>(null);
  const { title, icon: Icon, tone, Details, Controls, Settled } = inputKind(question.kind);
  const isOfCall = question.kind !== "restored";

  function answer(given: Answer) {
    // The control that was pressed is about to go, and the keyboard's place would go with it.
    place.current?.focus({ preventScroll: true });
    return inbox.answer(id, given);
  }

  return (
    <div ref={place} class="input" tabIndex={-1}>
      <DecisionGuard>
        {settlement ? (
          <Settled
            input={{ ...input, followedUp }}
            settlement={settlement}
            isOwnToDecide={!!info?.can_approve && isMe(info.asked_by)}
          />
        ) : (
          <fieldset class={`card asking tone-${tone}`} aria-label={isOfCall ? `${title} for ${question.tool}` : title}>
            <div class="card-title">
              <Icon />
              <strong>{title}</strong>
              {isOfCall && <code>{question.tool}</code>}
              {isOfCall && <small>Expires {formatTime(question.expires_at)}</small>}
            </div>
            {info && <ApproverNote info={info} />}
            {question.withheld?.length ? (
              <Withheld what="the details" />
            ) : (
              <Details question={question} showAll={showAll} />
            )}
            <ErrorNotice error={asked.error} onRetry={asked.reload} />
            {!Controls && (
              <p class="hint">This kind of input cannot be answered here. Reload the page, or use the API.</p>
            )}
            {Controls && info && may("chat") && (
              <Controls question={question} terms={info} loadWhole={load} onAnswer={answer} />
            )}
          </fieldset>
        )}
        {settlement && tooLate && <LostRace question={question} answer={tooLate} settlement={settlement} />}
      </DecisionGuard>
    </div>
  );
}
