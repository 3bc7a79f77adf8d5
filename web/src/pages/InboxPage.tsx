import { Inbox } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { InputInfo } from "../api/types";
import { InboxItem } from "../inputs/InboxItem";
import { inbox } from "../state/inbox";
import { NEW_CHAT } from "../state/route";
import { Empty, Loaded } from "../ui/Placeholder";

export function InboxPage() {
  const seen = useRef(new Map<string, InputInfo>());
  const [deleted, setDeleted] = useState<string[]>([]);
  const pending = inbox.pending.value;
  const settled = inbox.settled.value;
  const reload = () => inbox.poller.wake();
  useEffect(reload, []);

  // A card keeps its place once it is settled, here or elsewhere, and says who decided what.
  for (const input of pending ?? []) seen.current.set(input.input_id, input);
  const shown = [...seen.current.values()].filter(({ input_id }) => !deleted.includes(input_id));

  useEffect(() => {
    const gone = shown.filter((input) => !settled[input.input_id] && !pending?.includes(input));
    for (const { input_id: id } of gone) {
      inbox.lookUp(id).then(
        (exists) => exists || setDeleted((ids) => [...ids, id]),
        // The next poll tries again.
        () => {},
      );
    }
  }, [pending]);

  return (
    <>
      <p class="lead">What waits for your answer, from your chats, schedules, MCP clients and colleagues.</p>
      <Loaded from={{ value: pending, error: inbox.error.value, reload }}>
        {() => (shown.length ? shown.map((input) => <InboxItem key={input.input_id} input={input} />) : <EmptyInbox />)}
      </Loaded>
    </>
  );
}

function EmptyInbox() {
  const link = (
    <a class="button plain" href={NEW_CHAT}>
      Start a chat
    </a>
  );
  return (
    <Empty icon={Inbox} title="Nothing waits for you" action={link}>
      When a call needs your approval or asks a question, it shows here and in its chat.
    </Empty>
  );
}
