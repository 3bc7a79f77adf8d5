import { ListChecks, SquareTerminal } from "lucide-preact";
import type { EventData } from "../api/types";
import type { Prompt } from "../log/model";
import { hasRight } from "../state/session";
import { CollapsibleNote } from "../ui/Collapsible";
import { StatusIcon } from "../ui/indicators";
import { Erased, Withheld } from "../ui/Placeholder";
import { useFullContent } from "../ui/useFullContent";
import { useThread } from "./context";

const RESTART_REASONS: Record<string, string> = {
  gone: "The last one was closed, or is on another worker.",
  died: "The last one had ended.",
  changed: "The agent's settings have changed.",
  moved_on: "This turn is on another branch, or follows another agent's.",
  erased: "Something in this chat was erased.",
};

const HISTORY: Record<string, string> = {
  stored: "It has the conversation so far.",
  loaded: "It loaded its own record of the conversation.",
  handed_over: "It was handed this chat's history as text, which may leave out the oldest.",
  none: "It began a new conversation.",
};

const ITEMS = {
  completed: { tone: "success", label: "Done" },
  in_progress: { tone: "neutral", label: "In progress" },
  pending: { tone: "idle", label: "To do" },
} as const;

/** Shows which CLI process received a message, and whether it acknowledged it. */
export function PromptNote({ prompt: { data, isTaken, isOver } }: { prompt: Prompt }) {
  const why = RESTART_REASONS[data.process];
  const delivery = isTaken ? "Message taken" : isOver ? "No sign that it took the message" : "Sent, not yet taken";
  const title = [data.version ?? "Coding CLI", why && "New process", delivery].filter(Boolean).join(" · ");
  return (
    <CollapsibleNote icon={SquareTerminal} title={title}>
      <p>
        {why ? `A new process was started. ${why}` : data.process === "reused" && "The same process goes on."}{" "}
        {HISTORY[data.history]}
      </p>
    </CollapsibleNote>
  );
}

/** The CLI's latest to-do list. */
export function TodoList({ data }: { data: EventData["cli_planned"] }) {
  const { full, showAll } = useFullContent(useThread(), data);
  if (data.erased) return <Erased what="The to-do list was" />;
  if (!hasRight("see_tool_details")) return <Withheld what="the to-do list" />;
  const { entries = [] } = full;
  if (!entries.length) return null;
  return (
    <div class="todos">
      <p class="turn-status">
        <ListChecks /> To do: {entries.filter(({ status }) => status === "completed").length} of {entries.length} done
      </p>
      <ul>
        {entries.map(({ content, status }, index) => {
          const { tone, label } = ITEMS[status as keyof typeof ITEMS] ?? ITEMS.pending;
          return (
            <li key={index}>
              <StatusIcon tone={tone} />
              <span>{content}</span>
              <small class={status === "in_progress" ? undefined : "visually-hidden"}>{label}</small>
            </li>
          );
        })}
      </ul>
      {showAll}
    </div>
  );
}
