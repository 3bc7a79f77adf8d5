import { FoldVertical, Gauge, RotateCw } from "lucide-preact";
import type { EventData } from "../api/events";
import { InputCard } from "../inputs/InputCard";
import type { Entry, Failures, Input } from "../log/model";
import { Markdown } from "../markdown/Markdown";
import { StepInputView } from "../plans/StepInputView";
import { may } from "../state/account";
import { Aside } from "../ui/Aside";
import { Erased, Withheld } from "../ui/Gap";
import { useWhole } from "../ui/useWhole";
import { PromptNote, TodoList } from "./CliNotes";
import { useThread } from "./context";
import { Omission } from "./Omission";
import { ReplyView } from "./ReplyView";
import { SteerView } from "./SteerView";

export function EntryView({ entry }: { entry: Entry }) {
  switch (entry.kind) {
    case "reply":
      return <ReplyView reply={entry} />;
    case "steer":
      return <SteerView message={entry.message} />;
    case "step_input":
      return <StepInputView entry={entry} />;
    case "restored":
      return <Restored input={entry.input} />;
    case "prompt":
      return <PromptNote prompt={entry} />;
    case "todos":
      return <TodoList data={entry.data} />;
    case "failures":
      return <FailedTries failures={entry} />;
    case "omission":
      return <Omission data={entry.data} />;
    case "summary":
      return <Summary data={entry.data} />;
    case "shrunk":
      return (
        <Aside icon={FoldVertical} title="Long tool results were shortened for the model">
          <p>They no longer fitted its context. This chat keeps them whole.</p>
        </Aside>
      );
    case "limit":
      return (
        <Aside icon={Gauge} title={`The agent was told to ${entry.data.must === "answer" ? "answer now" : "wrap up"}`}>
          <p>{entry.data.message}</p>
        </Aside>
      );
  }
}

function Restored({ input }: { input: Input }) {
  const thread = useThread();
  return <InputCard input={input} sharedIn={thread.owner ? thread : undefined} />;
}

function FailedTries({ failures: { count, last, wasWaitedOut } }: { failures: Failures }) {
  const tries = count === 1 ? "A try at the model failed" : `${count} tries at the model failed`;
  return (
    <Aside icon={RotateCw} title={wasWaitedOut ? `${tries}, and the turn waited` : tries}>
      <p>
        {last.message} <code>{last.code}</code>
      </p>
    </Aside>
  );
}

function Summary({ data }: { data: EventData["context_summarised"] }) {
  const { whole, showAll } = useWhole(useThread(), data);
  return (
    <Aside icon={FoldVertical} title="Earlier messages were summarised for the model">
      {data.erased ? (
        <Erased what="This summary was" />
      ) : may("see_tool_details") ? (
        <>
          <Markdown text={whole.summary} />
          {showAll}
        </>
      ) : (
        <Withheld what="summaries" />
      )}
    </Aside>
  );
}
