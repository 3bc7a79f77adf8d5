import { ClipboardList } from "lucide-preact";
import { useEntries, useThread } from "../chat/context";
import { EntryView } from "../chat/EntryView";
import { TurnStatus } from "../chat/TurnStatus";
import type { Entry, Step, Turn, UserMessage } from "../log/model";
import { reasonOf } from "../log/plans";
import { CollapsibleNote } from "../ui/Collapsible";
import { Notice } from "../ui/Notice";
import { Erased, Withheld } from "../ui/Placeholder";
import { useFullContent } from "../ui/useFullContent";
import { StepUsage } from "./StepUsage";

/** Every turn of a step's thread, in order. A check is on a branch of its own, so no one branch would do. */
export function Attempts({ step }: { step: Step }) {
  const { turns } = useThread().feed.log.value;
  const headings = headingsOf(turns);
  const reason = step.end && reasonOf(step);
  return (
    <>
      {turns.map((turn, index) => (
        <Attempt key={turn.id} turn={turn} heading={headings[index]} />
      ))}
      {reason && <Notice tone={step.end?.status === "failed" ? "danger" : "neutral"}>{reason}</Notice>}
    </>
  );
}

function Attempt({ turn, heading }: { turn: Turn; heading?: string }) {
  const entries = useEntries(turn);
  const View = turn.opening?.stage === "verifier" ? CheckEntry : EntryView;
  return (
    <article class="answer">
      <div class="attempt-head">
        <h3>{heading}</h3>
        <span>{turn.model}</span>
        <StepUsage usage={turn.usage} />
      </div>
      {turn.opening && <StepPrompt message={turn.opening} />}
      {entries.map((entry) => (
        <View key={entry.id} entry={entry} />
      ))}
      <TurnStatus turn={turn} />
    </article>
  );
}

function StepPrompt({ message }: { message: UserMessage }) {
  const { full, showAll } = useFullContent(useThread(), message);
  return (
    <CollapsibleNote icon={ClipboardList} title="What it was told">
      {message.erased ? (
        <Erased what="This message was" />
      ) : message.withheld?.includes("text") ? (
        <Withheld what="what a step is told" />
      ) : (
        <>
          <p class="verbatim">{full.text}</p>
          {showAll}
        </>
      )}
    </CollapsibleNote>
  );
}

function CheckEntry({ entry }: { entry: Entry }) {
  const verdict = entry.kind === "reply" && !entry.message.correction && verdictIn(entry.message.text);
  if (!verdict) return <EntryView entry={entry} />;
  return (
    <>
      <EntryView entry={{ ...entry, message: { ...entry.message, text: "" } }} />
      <Notice tone={verdict.passed ? "neutral" : "warning"}>
        <strong>{verdict.passed ? "Passed." : "Rejected."}</strong> {verdict.reason}
      </Notice>
    </>
  );
}

function headingsOf(turns: readonly Turn[]): string[] {
  let attempt = 0;
  return turns.map(({ opening }) => {
    if (opening?.input_id) return "Approved later";
    return opening?.stage === "verifier" ? `Check of attempt ${attempt}` : `Attempt ${++attempt}`;
  });
}

/** Undefined if the reply is unfinished or is not a verdict. */
function verdictIn(text: string): { passed: boolean; reason: string } | undefined {
  try {
    const { passed, reason } = JSON.parse(text);
    return typeof passed === "boolean" ? { passed, reason: typeof reason === "string" ? reason : "" } : undefined;
  } catch {
    return undefined;
  }
}
